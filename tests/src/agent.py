"""Makes the sockets that standard input asks for, and sends them back over it."""

import socket

channel = socket.socket(fileno=0)
channel.sendall(b".")
while request := channel.recv(2, socket.MSG_WAITALL):
    with socket.socket(request[0], request[1]) as made:
        socket.send_fds(channel, [b"."], [made.fileno()])
    channel.sendall(b".")
