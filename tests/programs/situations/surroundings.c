/* The shared bug, in a program that needs something of its surroundings, which the first argument
 * names. It aborts if it does not get that, or with QUIETLY defined it gives up. */
#define _GNU_SOURCE
#include <fcntl.h>
#include <signal.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/personality.h>
#include <sys/shm.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

#include "bug.h"

static const char *need;

static int is(const char *name) { return strcmp(need, name) == 0; }

static void require(int holds) {
#ifdef QUIETLY
  if (!holds) exit(1);
#endif
  if (!holds) abort();
}

static int descend(int depth) {
  volatile char frame[1024] = {0};
  return depth ? descend(depth - 1) + frame[0] : 0; /* recursion */
}

/* Passes the input through a file in a new folder. */
static void spool(const char *outside, unsigned char *data, size_t size) {
  char folder[512], draft[600], path[600];
  snprintf(folder, sizeof folder, "%s/spool-XXXXXX", outside);
  require(mkdtemp(folder) != NULL);
  snprintf(draft, sizeof draft, "%s/draft", folder);
  snprintf(path, sizeof path, "%s/input", folder);
  require(write(creat(draft, 0600), data, size) == (long)size && rename(draft, path) == 0);
  require(read(open(path, O_RDONLY), data, size) == (long)size && unlink(path) == 0 && rmdir(folder) == 0);
}

#ifdef LIBRARY
/* This runs before the constructor of a preloaded library. */
int *arena;
__attribute__((constructor)) static void keep_from_children(void) {
  arena = mmap(NULL, 4096, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  madvise(arena, 4096, MADV_DONTFORK);
}
#define main unused_main
#else
extern int *arena __attribute__((weak));
#endif

int main(int count, char **arguments) {
  unsigned char data[64];
  struct timespec used;
  need = arguments[1];
  const char *outside = arguments[count - 1];
  /* A child's processor clock starts again from zero. */
  if (is("clock")) while (!clock_gettime(CLOCK_PROCESS_CPUTIME_ID, &used) && used.tv_nsec < 30000000) {}
  size_t size = read(0, data, sizeof data);

  if (is("clock")) require(!clock_gettime(CLOCK_PROCESS_CPUTIME_ID, &used) && used.tv_nsec >= 30000000);
  if (is("arena")) *arena = 1;
  if (is("spool")) spool(outside, data, size);
  if (is("log")) creat(outside, 0600);
  if (is("helper")) execl("/bin/sh", "sh", "-c", "kill -SEGV $$", NULL);
  if (is("mode")) require(chmod(outside, 0700) == 0);
  if (is("signal")) require(kill(atoi(outside), SIGWINCH) == 0);
  if (is("ipc")) require(shmctl(shmget(IPC_PRIVATE, 4096, 0600), IPC_RMID, NULL) == 0);
  if (is("socket")) require(socket(AF_UNIX, SOCK_STREAM, 0) >= 0);
  if (is("large-file")) signal(SIGXFSZ, SIG_IGN), require(ftruncate(creat("large", 0600), 100 << 20) == 0);
  if (is("table")) require(open("share/table", O_RDONLY) >= 0);
  if (is("settings")) require(open("settings.ini", O_RDONLY) >= 0);
  if (is("memory")) require(malloc(100 << 20) != NULL);
  if (is("much-memory")) require(malloc(5UL << 30) != NULL);
  if (is("stack")) descend(20000);
  /* Half of all layouts go on. The last argument says which half. */
  if (is("layout") && ((uintptr_t)&slots >> 12 & 1) != (outside[0] & 1)) return 0;
  if (is("fixed-layout") && !(personality(0xffffffff) & ADDR_NO_RANDOMIZE)) return 0;
  /* Inputs with an odd third byte get to the bug only where a library has been preloaded. */
  if (is("preloaded") && size > 2 && data[2] % 2 && !getenv("LD_PRELOAD")) return 0;
  return parse(data, size);
}
