"""Prints one line of transcript for each 16 kHz WAV file, by openai/whisper-tiny.

It needs torch, transformers and soundfile, and not this package.
"""

import sys

import soundfile
from transformers import WhisperForConditionalGeneration, WhisperProcessor

MODEL_NAME = "openai/whisper-tiny"
# Several times a sentence's length. It ends the repetitions that noise can cause.
MAX_TOKEN_COUNT = 32


def main() -> None:
    processor = WhisperProcessor.from_pretrained(MODEL_NAME)
    model = WhisperForConditionalGeneration.from_pretrained(MODEL_NAME)
    for path in sys.argv[1:]:
        audio, sample_rate = soundfile.read(path, dtype="float32")
        features = processor(audio, sampling_rate=sample_rate, return_tensors="pt").input_features
        tokens = model.generate(features, language="en", max_new_tokens=MAX_TOKEN_COUNT)
        print(*processor.batch_decode(tokens, skip_special_tokens=True)[0].split(), flush=True)


if __name__ == "__main__":
    main()
