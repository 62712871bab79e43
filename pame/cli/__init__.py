"""The command line. It parses, calls and prints, and imports torch only once a command needs it."""
