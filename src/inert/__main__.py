from inert.cli.app import main

main()
