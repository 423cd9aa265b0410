from shardcase.cli import main

main()
