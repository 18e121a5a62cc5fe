/* The same bug in a program with one habit or another, which the first argument names. */
#define _GNU_SOURCE
#include <fcntl.h>
#include <pthread.h>
#include <setjmp.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include "bug.h"

static unsigned char data[2 << 20];
static size_t size;
static const char *habit;
static sigjmp_buf safety;
static char *volatile guarded;

static int is(const char *name) { return strcmp(habit, name) == 0; }

static void on_fault(int number) {
  if (is("handler-exits")) _exit(0);
  if (is("handler-aborts")) abort();
  if (is("handler-jumps") || is("probes-first")) siglongjmp(safety, 1);
  if (is("handler-mends") && guarded) {
    mprotect(guarded, 4096, PROT_READ | PROT_WRITE);
    guarded = NULL;
    return;
  }
  signal(number, SIG_DFL);
  raise(number);
}

static int descend(int depth) {
  volatile char frame[256] = {0};
  return depth < 0 ? 0 : descend(depth + 1) + frame[0]; /* recursion */
}

static void *work(void *unused) {
  sigset_t all;
  sigfillset(&all);
  pthread_sigmask(SIG_BLOCK, &all, NULL);
  if (is("thread-recurses")) descend(0);
  parse(data, size);
  return unused;
}

static void leave_daemon(void) {
  int ready[2];
  char byte;
  if (pipe(ready) < 0) exit(2);
  if (fork() == 0) {
    setsid();
    if (fork() != 0) _exit(0);
    close(ready[1]);
    sleep(300);
    _exit(0);
  }
  close(ready[1]);
  if (read(ready[0], &byte, 1) != 0) exit(2);
}

/* True on every third call, whichever process makes it. */
static int is_third_run(const char *counter) {
  int file = open(counter, O_WRONLY | O_APPEND);
  return write(file, "x", 1) == 1 && lseek(file, 0, SEEK_CUR) % 3 == 0;
}

static int exists(const char *path) { return access(path, R_OK) == 0; }

int main(int count, char **arguments) {
  habit = arguments[1];
  const char *path = count > 2 ? arguments[2] : NULL;
  if (is("option")) path += strlen("--in=");
  if (is("suffix") && !strstr(path, ".tar.gz")) return 2;
  if (is("configured") && !(exists("settings.ini") && exists("share/table"))) return 2;
  if (is("closes")) for (int file = 0; file < 1024; file++) close(file);
  if (is("ignores-children")) signal(SIGCHLD, SIG_IGN);
  size = read(path ? open(path, O_RDONLY) : 0, data, sizeof data);
  if (is("closes")) for (int file = 0; file < 1024; file++) close(file);

  if (strstr(habit, "handler") || is("probes-first")) signal(SIGSEGV, on_fault);
  if (is("handler-jumps") && sigsetjmp(safety, 1)) return 0;
  if (is("probes-first")) {
    if (!sigsetjmp(safety, 1)) *guarded = 1;
    signal(SIGSEGV, SIG_DFL);
  }
  if (is("handler-mends")) {
    char *page = guarded = mmap(NULL, 4096, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    *(volatile char *)page = 1;
  }
  if (is("chatters")) fputs("\n\n\nSUMMARY: nothing yet\n\n", stderr);
  if (is("daemon") || is("daemon-hangs")) leave_daemon();
  if (is("daemon-hangs")) sleep(300);
  if (is("flaky") && !is_third_run(arguments[3])) return 0;
  if (is("second-bug") && size > 1 && data[1] < 32) *guarded = 1;
  if (is("confined")) open(arguments[3], O_WRONLY | O_CREAT, 0600);
  if (is("fills") && size > 1 && data[1] < 32) {
    int file = open(arguments[3], O_WRONLY | O_CREAT, 0600);
    while (write(file, data, sizeof data) > 0) {}
  }
  if (is("default-signals") && signal(SIGXFSZ, SIG_DFL) != SIG_DFL) return 2;
  if (is("long") && size < 1 << 20) return 1;
  if (is("no-core")) {
    struct rlimit limit;
    getrlimit(RLIMIT_CORE, &limit);
    if (limit.rlim_cur != (limit.rlim_max ? 1 : 0)) return 2;
  }
  if (strstr(habit, "thread")) {
    pthread_t thread;
    pthread_create(&thread, NULL, work, NULL);
    return pthread_join(thread, NULL);
  }
  if ((strstr(habit, "forks") || is("ignores-children")) && fork() != 0) {
    int status = 0;
    wait(&status);
    return is("forks-and-fails") && status != 0;
  }
  return parse(data, size);
}
