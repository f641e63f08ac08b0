// Package watch tells its caller when files change, with one inotify instance.
//
// It uses inotify directly because fsnotify (as of 1.10) does not export
// close-write. Without that event, `echo x > f` is reported between the
// truncation and the write, and f is read half-written.
//
// The watcher keeps a tree of everything that the watched paths lead through.
// Files and folders are watched by inode, for what happens to themselves, so
// their busy neighbours cost nothing. A folder reports on its entries only while
// a path ends in it at a missing name or passes through a link in it, and even
// then not on each write. When something is replaced, its part of the tree is
// built again before anyone is told.
//
// Inotify does not see a new mount, a write through mmap, or a write by another
// host to a network file system.
package watch
