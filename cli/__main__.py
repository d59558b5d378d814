from profdb.cli.main import main

main()
