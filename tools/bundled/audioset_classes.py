"""The AudioSet classes that mean each bundled class."""

import numpy as np

AUDIOSET_CLASSES = {
    "alarm_clock": ("Alarm clock",),
    "baby_cry": ("Baby cry, infant cry",),
    "beep": ("Beep, bleep",),
    "blender": ("Blender",),
    "cat": ("Cat", "Meow", "Caterwaul", "Purr"),
    "clapping": ("Clapping", "Applause"),
    "clearthroat": ("Throat clearing",),
    "cough": ("Cough",),
    "dishes": ("Dishes, pots, and pans", "Cutlery, silverware"),
    "dog": ("Dog", "Bark", "Bow-wow", "Yip", "Whimper (dog)"),
    "door_creak": ("Creak", "Squeak"),
    "doorbell": ("Doorbell", "Ding-dong"),
    "doorslam": ("Slam", "Door"),
    "drawer": ("Drawer open or close",),
    "footsteps": ("Walk, footsteps", "Run", "Shuffle"),
    "frying": ("Frying (food)", "Sizzle"),
    "glass_breaking": ("Shatter", "Breaking"),
    "keyboard": ("Typing", "Computer keyboard"),
    "keys": ("Keys jangling",),
    "knock": ("Knock",),
    "laughter": ("Laughter", "Giggle", "Snicker", "Belly laugh", "Chuckle, chortle"),
    "music": ("Music",),
    "pageturn": (),
    "phone": ("Telephone", "Telephone bell ringing", "Ringtone"),
    "scream": ("Screaming",),
    "shaver": ("Electric shaver, electric razor", "Electric toothbrush"),
    "siren": ("Siren", "Civil defense siren", "Emergency vehicle", "Police car (siren)",
              "Ambulance (siren)", "Fire engine, fire truck (siren)"),
    "smoke_alarm": ("Smoke detector, smoke alarm", "Fire alarm"),
    "sneeze": ("Sneeze",),
    "snoring": ("Snoring",),
    "speech": ("Speech", "Child speech, kid speaking", "Conversation", "Narration, monologue"),
    "toilet_flush": ("Toilet flush",),
    "vacuum_cleaner": ("Vacuum cleaner",),
    "washing_machine": (),
    "water": ("Water tap, faucet", "Sink (filling or washing)", "Bathtub (filling or washing)",
              "Pour", "Trickle, dribble", "Fill (with liquid)", "Drip"),
}  # fmt: skip
# Weaker evidence for a class: its ancestors in the ontology, and siblings that have no class here.
PETS, LIQUIDS = ("Animal", "Domestic animals, pets"), ("Water", "Liquid", "Gurgling")
MOTORS = ("Tools", "Power tool", "Whir")
FAMILY_CLASSES = {
    "alarm_clock": ("Alarm", "Buzzer", "Beep, bleep"),
    "baby_cry": ("Crying, sobbing", "Whimper", "Wail, moan", "Babbling"),
    "beep": ("Alarm", "Buzzer", "Sine wave"),
    "blender": MOTORS,
    "cat": (*PETS, "Hiss"),
    "clapping": ("Hands", "Cheering"),
    "dishes": ("Chink, clink", "Glass", "Chopping (food)"),
    "dog": (*PETS, "Canidae, dogs, wolves", "Growling", "Howl"),
    "door_creak": ("Door",),
    "doorbell": ("Bell", "Chime", "Ding"),
    "doorslam": ("Thunk", "Thump, thud"),
    "footsteps": ("Clip-clop",),
    "frying": ("Stir", "Boiling", "Crackle"),
    "glass_breaking": ("Glass", "Smash, crash"),
    "keyboard": ("Typewriter",),
    "knock": ("Door", "Tap"),
    "laughter": ("Baby laughter",),
    "music": ("Musical instrument", "Singing"),
    "pageturn": ("Rustle", "Crumpling, crinkling"),
    "phone": ("Alarm",),
    "scream": ("Shout", "Yell"),
    "shaver": (*MOTORS, "Buzz", "Toothbrush"),
    "siren": ("Alarm",),
    "smoke_alarm": ("Alarm", "Beep, bleep"),
    "snoring": ("Breathing", "Snort"),
    "speech": ("Speech synthesizer", "Shout", "Whispering"),
    "toilet_flush": LIQUIDS,
    "vacuum_cleaner": MOTORS,
    "water": (*LIQUIDS, "Stream", "Splash, splatter", "Slosh", "Gush"),
}
# Classes that are mistaken for each other, and the AudioSet classes without a class among them.
RIVAL_GROUPS = (
    (("blender", "shaver", "vacuum_cleaner", "washing_machine"),
     ("Mechanical fan", "Air conditioning", "Hair dryer", "Microwave oven", "Drill", "Engine")),
    (("frying", "toilet_flush", "water"), ("Rain", "Ocean", "Fire", "White noise")),
    (("alarm_clock", "beep", "doorbell", "phone", "siren", "smoke_alarm"), ("Music", "Bird")),
    (("dishes", "glass_breaking", "keys"), ("Coin (dropping)",)),
    (("baby_cry", "cat", "dog", "laughter", "scream"), ("Bird", "Fowl", "Pig", "Goat")),
    (("clearthroat", "cough", "sneeze", "snoring"), ("Pig",)),
    (("doorslam", "drawer", "footsteps", "knock"), ("Cupboard open or close", "Hammer")),
)  # fmt: skip
# Whether a clip with the first label also has these classes is unclear, so it is no trial of them.
UNDECIDED_CLASSES = {
    "_unlabelled": ("beep", "dishes", "music", "scream", "speech", "water"),
    "alarm_clock": ("beep",), "baby_cry": ("scream",), "beep": ("alarm_clock",),
    "phone": ("beep", "music"),
    "smoke_alarm": ("beep",),
}  # fmt: skip
# Evidence neither for nor against a class.
NEUTRAL_CLASSES = (
    "Silence", "Inside, small room", "Inside, large room or hall", "Inside, public space",
    "Outside, urban or manmade", "Outside, rural or natural",
)  # fmt: skip
CLASSES = tuple(AUDIOSET_CLASSES)


def make_masks(audioset_names, classes):
    """(classes, AUDIOSET_TERMS, AudioSet classes). Other classes' sounds are no conflict."""

    def make_mask(names):
        assert set(names) <= set(audioset_names), f"{names} has a name that AudioSet lacks"
        return np.isin(audioset_names, names)

    def list_rivals(name):
        for members, others in RIVAL_GROUPS:
            if name in members:
                return (*others, *(x for each in members for x in AUDIOSET_CLASSES[each]))
        return ()

    support = np.array([make_mask(AUDIOSET_CLASSES[name]) for name in classes])
    family = np.array([make_mask(FAMILY_CLASSES.get(name, ())) for name in classes])
    rival = np.array([make_mask(list_rivals(name)) for name in classes]) & ~support
    conflict = ~((support | family).any(axis=0) | make_mask(NEUTRAL_CLASSES))
    # The kinds of speech and of music follow them in AudioSet's order.
    for first, last in (("Speech", "Speech synthesizer"), ("Music", "Scary music")):
        conflict[audioset_names.index(first) : audioset_names.index(last) + 1] = False
    return np.stack((support, family, rival, np.broadcast_to(conflict, support.shape)), axis=1)
