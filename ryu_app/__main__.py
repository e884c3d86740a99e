"""`python -m ryu_app` runs the same launcher as `ryu-manager`."""

from ryu_app.launcher import main

main()
