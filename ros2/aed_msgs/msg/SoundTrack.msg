# The current state of one physical source.

# stamp is the time of this state; frame_id is the microphone array's frame.
std_msgs/Header header
# When the source started.
builtin_interfaces/Time onset

# The robot's name, and the daemon's run. track_id restarts in each run.
string source
string run
int64 track_id
# The person who speaks, or -1.
int64 talker_id
# False in the track's last message.
bool active

string label
float64 confidence
# Further classes that sound within it: other_confidences[i] belongs to other_labels[i].
string[] other_labels
float64[] other_confidences
Direction direction
# In the odometry's frame, and its horizontal uncertainty in metres. NaN until they are known.
geometry_msgs/Point position
float64 position_std
# Relative to full scale.
float64 level_db
