"""`vlaprof.loop`, which records a robot's own control loop. It needs only the standard library."""
