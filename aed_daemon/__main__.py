from aed_daemon.cli.main import main

main()
