from cldnnc.cli import main

main()
