"""`vlaprof.loop`, which records a robot's own control loop. It runs on the robot, so it needs only the standard library."""
