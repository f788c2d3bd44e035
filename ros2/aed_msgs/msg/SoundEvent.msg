# One finished sound.

# stamp is the onset; frame_id is the microphone array's frame.
std_msgs/Header header
builtin_interfaces/Duration duration

# The robot's name, and the daemon's run. seq, id and track_id restart from 1 in each run.
string source
string run
uint64 seq
uint64 id
# The physical source, or -1 if it is not known.
int64 track_id
# The person who speaks, or -1.
int64 talker_id

# A class name, or "unknown", and the probability that it is correct.
string label
float64 confidence
# Further classes that sound within it: other_confidences[i] belongs to other_labels[i].
string[] other_labels
float64[] other_confidences
# Every class's probability: scores[i] belongs to score_labels[i].
string[] score_labels
float64[] scores

Direction direction
# From 0 to 1, or NaN.
float64 direction_confidence
# Relative to full scale, and to the background noise.
float64 level_db
float64 snr_db
bool impulsive
# "ended", "background", "continued", "gap" or "shutdown".
string end_reason
