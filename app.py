from handover_cdk.__main__ import main

main()
