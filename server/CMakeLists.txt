add_subdirectory(commands)
