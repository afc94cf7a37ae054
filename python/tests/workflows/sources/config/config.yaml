greeting: hello
size: 1
