from grada_mm.cli.main import main

if __name__ == '__main__':
    main()
