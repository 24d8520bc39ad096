from fedspike.cli import main

main()
