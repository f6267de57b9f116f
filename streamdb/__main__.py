from streamdb.cli import main

main()
