inferd_test(client_test SOURCES client_test.cc DEPS inferctl_commands)
