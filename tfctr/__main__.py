from tfctr.cli import main

main()
