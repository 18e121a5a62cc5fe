/* The shared bug, in a program that needs something of its surroundings, which the first argument
 * names. It aborts if it does not get that, or with QUIETLY defined it gives up. */
#define _GNU_SOURCE
#include <fcntl.h>
#include <netinet/in.h>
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
#include <sys/syscall.h>
#include <sys/un.h>
#include <time.h>
#include <unistd.h>

#include "bug.h"

static const char *need;

static int is(const char *name) { return strcmp(need, name) == 0; }

#ifdef INLINED
__attribute__((always_inline)) static inline
#else
static
#endif
void require(int holds) {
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

/* Whether a server answers at a path, or at a port of this machine. */
static int connects(const char *where) {
  struct sockaddr_un named = {.sun_family = AF_UNIX};
  struct sockaddr_in port = {.sin_family = AF_INET, .sin_port = htons(atoi(where))};
  port.sin_addr.s_addr = htonl(INADDR_LOOPBACK);
  strncpy(named.sun_path, where, sizeof named.sun_path - 1);
  if (*where == '/') return !connect(socket(AF_UNIX, SOCK_STREAM, 0), (void *)&named, sizeof named);
  return !connect(socket(AF_INET, SOCK_STREAM, 0), (void *)&port, sizeof port);
}

/* The probes' copy of the code lies outside the executable's. */
__attribute__((noinline)) static int is_called_from_copy(void) {
  extern char __executable_start __attribute__((weak)), etext __attribute__((weak));
  char *caller = __builtin_return_address(0);
  return caller < &__executable_start || caller > &etext;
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
  struct stat found;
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
  if (is("daemon") && connects(outside)) return 0;
  if (is("ipc-probe")) shmctl(shmget(IPC_PRIVATE, 4096, 0600), IPC_RMID, NULL);
  if (is("ring-probe")) close(syscall(SYS_io_uring_setup, 1, (char[120]){0}));
  if (is("segment")) *(char *)shmat(shmget(IPC_PRIVATE, 4096, 0600), NULL, 0) = 1;
  if (is("new-folder")) mkdir(outside, 0700), require(realpath(outside, NULL) != NULL);
  if (is("new-mode")) chmod(outside, 0710), stat(outside, &found), require((found.st_mode & 0777) == 0710);
  if (is("open-mode")) {
    int file = open(outside, O_RDONLY);
    fchmod(file, 0710), fstat(file, &found), require((found.st_mode & 0777) == 0710);
  }
  if (is("idle-mode")) chmod(outside, 0710), require(!chdir(outside) && !access("file", R_OK));
  if (is("optional-log") && creat(outside, 0600) >= 0) return 0;
  if (is("callers") && size && data[0] == 'R') {
    require(!is_called_from_copy());
    require(0); /* true caller */
  }
  /* A traced run sleeps until it is stopped. */
  if (is("slow-if-traced")) {
    char status[4096] = {0};
    if (read(open("/proc/self/status", O_RDONLY), status, 4095) > 0 && !strstr(status, "TracerPid:\t0")) pause();
  }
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
