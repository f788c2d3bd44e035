"""An RTSP server on loopback that streams a tick each second. Run it with the system's Python.

Its arguments are the port, a user name and a password.
"""

import sys

import gi

gi.require_versions({"Gst": "1.0", "GstRtspServer": "1.0"})
from gi.repository import GLib, Gst, GstRtspServer  # noqa: E402

PIPELINE = (
    "( audiomixer name=mix ! audioconvert ! audio/x-raw,rate=16000,channels=1 ! rtpL16pay name=pay0"
    " audiotestsrc is-live=true wave=white-noise volume=0.002 ! mix."
    " audiotestsrc is-live=true wave=ticks sine-periods-per-tick=50 volume=0.3 ! mix. )"
)

port, user, password = sys.argv[1:]
Gst.init(None)
factory = GstRtspServer.RTSPMediaFactory()
factory.set_launch(PIPELINE)
permissions = GstRtspServer.RTSPPermissions()
for permission in ("media.factory.access", "media.factory.construct"):
    permissions.add_permission_for_role("viewer", permission, True)
factory.set_permissions(permissions)
token = GstRtspServer.RTSPToken()
token.set_string("media.factory.role", "viewer")
auth = GstRtspServer.RTSPAuth()
auth.add_basic(GstRtspServer.RTSPAuth.make_basic(user, password), token)
server = GstRtspServer.RTSPServer(address="127.0.0.1", service=port)
server.set_auth(auth)
server.get_mount_points().add_factory("/stream", factory)
server.attach(None)
GLib.MainLoop().run()
