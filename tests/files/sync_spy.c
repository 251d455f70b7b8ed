/* Preloaded into the program, it prints the calls that decide what survives a power cut. */
#include <fcntl.h>
#include <stdio.h>
#include <sys/stat.h>

int fsync(int file) {
  struct stat status;
  if (fstat(file, &status) != 0) return -1;
  fputs(S_ISDIR(status.st_mode) ? "fsync folder\n" : "fsync file\n", stderr);
  return 0;
}

int rename(const char* from, const char* to) {
  fputs("rename\n", stderr);
  return renameat(AT_FDCWD, from, AT_FDCWD, to);
}
