"""Messages as MCAP records: JSON with a schema, and directions as Foxglove scenes."""

import json
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, fields, replace
from functools import cache
from typing import Any

from foxglove_schemas_protobuf.SceneEntity_pb2 import SceneEntity
from foxglove_schemas_protobuf.SceneEntityDeletion_pb2 import SceneEntityDeletion
from foxglove_schemas_protobuf.SceneUpdate_pb2 import SceneUpdate
from mcap_protobuf.schema import build_file_descriptor_set

from aed_daemon.bridges.json_schema import JsonSchema, build_message_schema
from aed_daemon.client.orientation import compute_pointing_quaternion, compute_unit_vector
from aed_daemon.protocol.messages import (
    HIDDEN_END_REASONS,
    MESSAGE_TYPES,
    Event,
    Message,
    Track,
    parse_message,
)

# Stands for null in a list of levels, where a field cannot be left out.
NO_SIGNAL_LEVEL_DB = -200.0
# Longer than the second between the messages of a stationary track.
ARROW_LIFETIME_S = 2
# The frame of the robot's poses, in which tracks have their positions.
WORLD_FRAME_ID = "world"
ARROW_SIZES_M = {
    "shaft_length": 0.85,
    "shaft_diameter": 0.03,
    "head_length": 0.15,
    "head_diameter": 0.08,
}
EVENT_COLOR = {"r": 1.0, "g": 0.6, "b": 0.1, "a": 1.0}
TRACK_COLOR = {"r": 0.2, "g": 0.6, "b": 1.0, "a": 1.0}


@dataclass(frozen=True)
class Topic:
    name: str
    encoding: str
    schema_name: str
    schema_encoding: str
    schema: bytes


@dataclass(frozen=True)
class Record:
    topic: Topic
    log_time_ns: int
    sequence: int
    data: bytes


SCENE_TOPIC = Topic(
    "/aed/scene",
    "protobuf",
    SceneUpdate.DESCRIPTOR.full_name,
    "protobuf",
    build_file_descriptor_set(SceneUpdate).SerializeToString(),
)
POSITION_TOPIC = replace(SCENE_TOPIC, name="/aed/positions")


def encode_message(message: Message, frame_id: str) -> Iterator[Record]:
    log_time_ns, sequence = round(message.decision_time * 1e9), message.seq % 2**32
    wire = {key: value for key, value in message.to_wire().items() if value is not None}
    for key in wire.keys() & {"levels_db", "levels_db_spl"}:
        wire[key] = [NO_SIGNAL_LEVEL_DB if level is None else level for level in wire[key]]
    yield Record(_get_json_topic(message.type), log_time_ns, sequence, json.dumps(wire).encode())
    if scene := _build_scene(message, log_time_ns, frame_id):
        yield Record(SCENE_TOPIC, log_time_ns, sequence, scene.SerializeToString())
    if isinstance(message, Track) and message.position_m:
        scene = _build_position_scene(message, log_time_ns)
        yield Record(POSITION_TOPIC, log_time_ns, sequence, scene.SerializeToString())


def decode_message(data: bytes) -> Message:
    wire = json.loads(data)
    null_fields = dict.fromkeys(field.name for field in fields(MESSAGE_TYPES[wire["type"]]))
    return parse_message(null_fields | wire)


def list_map_keys(records: Iterable[Record]) -> dict[Topic, Topic]:
    """For each JSON topic, a copy whose schema lists the keys that the records' maps have.

    Foxglove offers only an object's listed properties as fields, and a model's classes can change
    while a file is written.
    """
    keys: defaultdict[Topic, defaultdict[str, set[str]]] = defaultdict(lambda: defaultdict(set))
    for record in records:
        if record.topic.encoding == "json":
            for name, value in json.loads(record.data).items():
                if isinstance(value, dict):
                    keys[record.topic][name].update(value)
    topics = {}
    for topic, keys_by_field in keys.items():
        schema = json.loads(topic.schema)
        for name, field_keys in keys_by_field.items():
            part = schema["properties"][name]
            part["properties"] = dict.fromkeys(sorted(field_keys), part["additionalProperties"])
        topics[topic] = replace(topic, schema=json.dumps(schema).encode())
    return topics


@cache
def _get_json_topic(message_type: str) -> Topic:
    message_class = MESSAGE_TYPES[message_type]
    schema = json.dumps(_simplify_schema(build_message_schema(message_class))).encode()
    return Topic(
        f"/aed/{message_type}", "json", f"aed.{message_class.__name__}", "jsonschema", schema
    )


def _simplify_schema(schema: JsonSchema) -> JsonSchema:
    """Viewers need one plain `type` for each field, so a nullable field becomes an optional one."""
    if "anyOf" in schema:
        return _simplify_schema(next(part for part in schema["anyOf"] if part != {"type": "null"}))
    if "enum" in schema:
        return schema | {"type": "string"}
    if schema["type"] == "array":
        return schema | {"items": _simplify_schema(schema["items"])}
    if schema["type"] != "object":
        return schema
    properties = schema.get("properties", {})
    return schema | {
        "properties": {name: _simplify_schema(part) for name, part in properties.items()},
        "required": [key for key in schema.get("required", []) if "anyOf" not in properties[key]],
    }


def _build_position_scene(track: Track, time_ns: int) -> SceneUpdate:
    """A sphere at the source's position, whose radius is the uncertainty."""
    assert track.position_m and track.position_std_m
    sphere = {
        "pose": {
            "position": dict(zip("xyz", track.position_m, strict=True)),
            "orientation": {"w": 1.0},
        },
        "size": dict.fromkeys("xyz", 2 * track.position_std_m),
        "color": TRACK_COLOR | {"a": 0.5},
    }
    entity: dict[str, Any] = {
        "timestamp": {"seconds": time_ns // 10**9, "nanos": time_ns % 10**9},
        "frame_id": WORLD_FRAME_ID,
        "id": f"track {track.track_id}",
        "lifetime": {"seconds": ARROW_LIFETIME_S},
        "spheres": [sphere],
    }
    return SceneUpdate(entities=[SceneEntity(**entity)])


def _build_scene(message: Message, time_ns: int, frame_id: str) -> SceneUpdate | None:
    """An arrow from the array toward the source, with the labels at its tip."""
    timestamp = {"seconds": time_ns // 10**9, "nanos": time_ns % 10**9}
    match message:
        case Track():
            entity_id, color = f"track {message.track_id}", TRACK_COLOR
            if not message.active:
                return SceneUpdate(
                    deletions=[SceneEntityDeletion(timestamp=timestamp, id=entity_id)]
                )
        case Event() if message.end_reason not in HIDDEN_END_REASONS:
            entity_id, color = f"event {message.id}", EVENT_COLOR
        case _:
            return None
    if message.azimuth_deg is None:
        return None
    direction, text = (message.azimuth_deg, message.elevation_deg), " + ".join(message.labels)
    entity: dict[str, Any] = {
        "timestamp": timestamp,
        "frame_id": frame_id,
        "id": entity_id,
        "lifetime": {"seconds": ARROW_LIFETIME_S},
        "arrows": [
            {"pose": {"position": {}, "orientation": compute_pointing_quaternion(*direction)}}
            | {"color": color, **ARROW_SIZES_M}
        ],
        "texts": [
            {"pose": {"position": compute_unit_vector(*direction), "orientation": {"w": 1.0}}}
            | {"color": color, "text": text, "billboard": True, "font_size": 0.1}
        ],
    }
    return SceneUpdate(entities=[SceneEntity(**entity)])
