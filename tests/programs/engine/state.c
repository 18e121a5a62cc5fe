/* Each letter of the input disturbs one kind of state. Every run first checks that none is. */
#include <fcntl.h>
#include <pthread.h>
#include <setjmp.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "driver.h"

static int runs;
static char large[1 << 20];
static jmp_buf back;

static void on_signal(int signal) { printf("signal %d\n", signal); }
static void *in_thread(void *argument) { return argument; }

static int sink(int depth, int limit) {
  volatile char frame[300];
  frame[depth % 300] = 1;
  if (depth == limit) longjmp(back, 1);
  return (depth < 0 ? 0 : sink(depth + 1, limit)) + frame[depth % 300];
}

static void check_pristine(void) {
  struct sigaction action;
  sigset_t blocked;
  int next = dup(0), dirty = 0;
  close(next);
  sigaction(SIGUSR1, NULL, &action);
  sigprocmask(SIG_BLOCK, NULL, &blocked);
  char *fresh = mmap(NULL, 8192, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  for (size_t i = 0; i < sizeof large; i += 4096) dirty += large[i];
  printf("runs %d, descriptor %d, handler %d, blocked %d, files %d %d, memory %d %d, root %d\n", runs++, next,
         action.sa_handler != SIG_DFL, sigismember(&blocked, SIGUSR2), access("made", F_OK),
         access("folder", F_OK), fresh[5000]++, dirty, access("proc", F_OK));
  printf("umask %o\n", umask(077));
  fflush(stdout);
}

static void disturb(int letter, size_t size) {
  sigset_t set;
  pthread_t thread;
  int file;
  char *volatile memory;
  switch (letter) {
  case 'c': close(0), close(1), close(2); break;
  case 'C': for (file = 0; file < 1024; file++) close(file); break;
  case 'r': if (!freopen("made", "w", stdout) || !freopen("/dev/null", "r", stdin)) exit(9); break;
  case 'o': printf("%d\n", open("/dev/null", O_RDONLY)); break;
  case 'w': mkdir("folder", 0500), close(creat("made", 0600)); break;
  case 'i': rename("input", "made"), chmod(".", 0500); break;
  case 'I': if (input_path && write(open(input_path, O_WRONLY | O_APPEND), "nnnn", 4) < 0) exit(9); break;
  case 'x': _exit(7);
  case 'j': if (!setjmp(back)) sink(0, 50); break;
  case 'v': sink(0, -1); break;
  case 'h': signal(SIGUSR1, on_signal), raise(SIGUSR1); break;
  case 'b': sigfillset(&set), sigprocmask(SIG_BLOCK, &set, NULL), raise(SIGUSR2); break;
  case 'g': memset(large, 1, sizeof large); break;
  case 'a': for (file = 0; file < 300; file++) memset(memory = malloc(3000 + file), 1, 3000); break;
  case 'A': memory = malloc(40 << 20), memory[size << 12] = 1, free(memory); break;
  case 'k': printf("%d\n", chdir("/")); break;
  case 'm':
    memory = mmap(NULL, size, PROT_READ, MAP_PRIVATE, input_path ? open(input_path, O_RDONLY) : 0, 0);
    printf("%c\n", memory[size - 1]);
    break;
  case 'u':
    memory = mmap(NULL, 4096, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    memory[0] = 1, munmap(memory, 4096), memory[0] = 2;
    break;
  case 'n': *nowhere = 3; break;
  case 'U': if (setgid(getgid()) || setuid(getuid())) abort(); break;
  case 'L': for (;;) large[runs++ % sizeof large] = 1, munmap(mmap(NULL, 1, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0), 1);
  case 'l': for (;;) ((volatile char *)large)[runs++ % sizeof large] = 1;
  case 'T': pthread_create(&thread, NULL, in_thread, NULL), pthread_join(thread, NULL); break;
  case 'F': fflush(stdout); if (fork() == 0) _exit(3); wait(&file), printf("%d\n", file); break;
  case 'K': if (fork() == 0) *nowhere = 4; wait(&file), exit(WIFSIGNALED(file) ? 0 : 9);
  case 'D':
    if ((file = fork()) == 0) setsid(), sleep(60), _exit(0);
    while (getsid(file) != file) {}
    dprintf(creat(getenv("OUTSIDE"), 0600), "%d", file);
    break;
  case 'S': exit(socket(AF_INET, SOCK_DGRAM, 0) < 0 ? 20 : 21);
  case 'W': exit(creat(getenv("OUTSIDE"), 0600) < 0 ? 20 : 21);
  }
}

static int run(const unsigned char *input, size_t size) {
  check_pristine();
  for (size_t i = 0; i < size; i++) disturb(input[i], size);
  return size % 3;
}
