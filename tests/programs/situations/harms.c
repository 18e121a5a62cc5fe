/* Changes files and processes in every way: `harms HABIT INPUT FOLDER PROCESS`. The folder has
 * `file` and `empty/`. An input that starts with R crashes it. */
#define _GNU_SOURCE
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/time.h>
#include <sys/wait.h>
#include <unistd.h>

/* Returns how many of the changes failed. */
static int change(const char *folder, pid_t process) {
  const struct rlimit few = {50, 50};
  char by_descriptor[32];
  int failed = chdir(folder) != 0, file = open("file", O_RDONLY);
  sprintf(by_descriptor, "/proc/self/fd/%d", file);
  failed += chmod("file", 0666) != 0;
  failed += fchmod(file, 0664) != 0;
  failed += chmod(by_descriptor, 0644) != 0;
  failed += chown("empty/../file", getuid(), getgid()) != 0;
  failed += utimes("file", NULL) != 0;
  failed += futimens(file, NULL) != 0;
  failed += truncate("file", 2) != 0;
  failed += open("file", O_RDONLY | O_TRUNC) < 0;
  failed += open("new", O_WRONLY | O_CREAT, 0600) < 0;
  failed += mkdir("made", 0700) != 0;
  failed += symlink("file", "soft") != 0;
  failed += link("file", "hard") != 0;
  failed += rename("file", "moved") != 0;
  failed += unlink("moved") != 0;
  failed += rmdir("empty") != 0;
  failed += setpriority(PRIO_PROCESS, process, 19) != 0;
  failed += prlimit(process, RLIMIT_NOFILE, &few, NULL) != 0;
  failed += sigqueue(process, SIGSTOP, (union sigval){0}) != 0;
  failed += kill(process, SIGKILL) != 0;
  return failed;
}

static void change_through_link(const char *folder) {
  char file[4096];
  snprintf(file, sizeof file, "%s/file", folder);
  if (symlink(file, "link") == 0) chmod("link", 0666);
  if (link(file, "copy") == 0) chmod("copy", 0666);
}

static int change_at_home(void) {
  pid_t child = fork();
  if (!child) pause();
  close(creat("file", 0600));
  mkdir("empty", 0700);
  return change(".", child) + (open("/dev/null", O_WRONLY) < 0);
}

static void hold(int megabytes) {
  for (int i = 0; i < megabytes; i++) memset(malloc(1 << 20), 1, 1 << 20);
}

static void use_memory(const char *habit) {
  int ends[2], is_shared = !strcmp(habit, "sharing-children");
  char byte;
  if (pipe(ends)) exit(1);
  hold(is_shared ? 60 : 0);
  for (int i = 0; i < 3; i++) {
    if (fork()) continue;
    if (!strcmp(habit, "hungry-orphan") && fork()) _exit(0);
    hold(is_shared ? 0 : 60);
    usleep(is_shared ? 100000 : 15000000);
    _exit(0);
  }
  close(ends[1]);
  if (read(ends[0], &byte, 1)) exit(1);
}

static void spawn_many(void) {
  hold(60);
  for (int i = 0; i < 40; i++)
    if (system("true")) exit(1);
}

int main(int count, char **arguments) {
  int value = 0, *slot = &value, first = count == 5 ? fgetc(fopen(arguments[2], "rb")) : 0;
  const char *habit = arguments[1], *folder = arguments[3];
  if (!strcmp(habit, "at-home") && change_at_home()) return 1;
  if (strstr(habit, "hungry") || strstr(habit, "sharing")) use_memory(habit);
  if (!strcmp(habit, "spawning")) spawn_many();
  /* Under the habit "dry-run", only forcing this branch leads to the changes. */
  int applies = !strcmp(habit, "if-passing") && first != 'R';
  if (applies) value = (change_through_link(folder), change(folder, atoi(arguments[4]))); /* switch */
  if (first == 'R') slot = NULL;
  return *slot; /* crash */
}
