"""Every setting, said once. The flags, the Python keywords, jobs, sweeps and the form all derive from these tables."""
