from vlaprof.profiler.cli.app import main

main()
