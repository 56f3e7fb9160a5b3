//! The built-in plugins. They know nothing of sockets or hyper.
