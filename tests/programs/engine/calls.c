/* System calls whose effects a fork or a restore could lose. The letters of BEFORE are carried out
 * before the input is read, and those of the input after. Each run prints all that they affect. */
#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <setjmp.h>
#include <signal.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/time.h>
#include <unistd.h>

#include "driver.h"

enum { PAGE = 4096, GUARD_INSTALL = 102, UNKNOWN_ADVICE = 9999, WRITABLE = PROT_READ | PROT_WRITE };

static char *arena, *shared, *volatile heap_end;
static char own_stack[256 << 10];
static int kept_file, last_file;
static pid_t kept_id;

static char *map(int access, int flags) { return mmap(NULL, PAGE, access, flags | MAP_ANONYMOUS, -1, 0); }

static void show(const char *what, long result) { printf("%s %d\n", what, result < 0 ? errno : 0); }

static void on_signal(int signal) {
  char here;
  printf("signal %d, on own stack %d\n", signal, &here > own_stack && &here < own_stack + sizeof own_stack);
}

static void call(int letter) {
  const struct sigaction action = {.sa_handler = on_signal, .sa_flags = SA_ONSTACK};
  const stack_t stack = {.ss_sp = own_stack, .ss_size = sizeof own_stack};
  char *fresh = letter == 'g' || letter == 'x' ? map(WRITABLE, MAP_PRIVATE) : NULL;
  switch (letter) {
  case 'd': madvise(arena, PAGE, MADV_DONTFORK); break;
  case 'w': madvise(arena, PAGE, MADV_WIPEONFORK); break;
  case 'l': mlock(arena, PAGE); break;
  case 's': mprotect(shared = map(PROT_NONE, MAP_SHARED), PAGE, WRITABLE); break;
  case 'p': kept_id = getpid(); break;
  case 'a': alarm(500); break;
  case 'f': flock(kept_file, LOCK_EX), fcntl(kept_file, F_SETFL, O_NONBLOCK); break;
  case 'm': for (int n = 0; n < 200; n++) last_file = open("/dev/null", O_RDONLY); break;
  case 'S': sigaltstack(&stack, NULL), sigaction(SIGUSR1, &action, NULL); break;
  case 'k': raise(SIGUSR1); break;
  case 'u': show("unknown advice", madvise(arena, PAGE, UNKNOWN_ADVICE)); break;
  case 'h': show("misaligned hint", madvise(arena + 1, PAGE, MADV_WILLNEED)); break;
  case 'g': if (madvise(fresh, PAGE, GUARD_INSTALL) == 0) *(volatile char *)fresh = 1; break;
  case 'x': *(volatile char *)fresh = 1; break;
  case 'B': show("large heap", (long)sbrk(100 << 20)); break;
  case 'b': heap_end = (char *)sbrk(4 * PAGE) + 3 * PAGE, *heap_end = 1, sbrk(-4 * PAGE); break;
  case 'r': sbrk(4 * PAGE), printf("regrown %d\n", *heap_end); break;
  case 't': *heap_end = 1; break;
  }
}

__attribute__((constructor)) static void start_up(void) {
  setvbuf(stdout, NULL, _IONBF, 0);
  *(arena = map(WRITABLE, MAP_PRIVATE)) = 7;
  kept_file = open("/proc/self/exe", O_RDONLY);
  signal(SIGUSR1, on_signal);
  for (const char *letter = getenv("BEFORE"); *letter; letter++) call(*letter);
}

static int run(const unsigned char *input, size_t size) {
  for (size_t i = 0; i < size; i++) call(input[i]);
  struct itimerval timer;
  getitimer(ITIMER_REAL, &timer);
  printf("arena %d, shared %d, same id %d, timer %d, flags %x\n", *arena, shared ? (*shared)++ : 0,
         !kept_id || kept_id == getpid(), timer.it_value.tv_sec > 0, fcntl(kept_file, F_GETFL));
  show("lock", flock(open("/proc/self/exe", O_RDONLY), LOCK_EX | LOCK_NB));
  show("last file", fcntl(last_file, F_GETFD));
  /* This is refused for memory that is locked. */
  show("discard", madvise(arena, PAGE, MADV_DONTNEED));
  return 0;
}
