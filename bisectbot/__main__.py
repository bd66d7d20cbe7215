from bisectbot.cli.main import main

main()
