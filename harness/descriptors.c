/* Makes every run start with the descriptors that the server had, at the same offsets. */
#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>

#include "runtime.h"

enum { CLOSE_RANGE = 436, OWN_DESCRIPTORS = MAX_SAVED + 1 };

PERSISTENT static struct saved {
  bool open, close_on_exec;
  long offset; /* Negative if it need not be rewound. */
  long status_flags;
} saved[MAX_SAVED];
PERSISTENT int first_free_descriptor;
PERSISTENT static bool has_gaps;
static bool disturbed;

static int copy_of(int descriptor) { return FIRST_OWN_DESCRIPTOR + 1 + descriptor; }

void descriptors_save(bool keep_copies) {
  /* A container's seccomp profile may be older than the kernel. */
  if (keep_copies) must(gate(CLOSE_RANGE, ~0U, ~0U, 0, 0, 0, 0), "close a range of descriptors");
  for (int n = 0; n < MAX_SAVED; n++) {
    long flags = SYS(fcntl, n, F_GETFD);
    saved[n].offset = -1;
    if (flags < 0) continue;
    struct stat file;
    const long status_flags = SYS(fcntl, n, F_GETFL);
    bool readable = (status_flags & O_ACCMODE) == O_RDONLY && SYS(fstat, n, &file) == 0 && !S_ISCHR(file.st_mode);
    saved[n] = (struct saved){true, flags & FD_CLOEXEC, readable ? SYS(lseek, n, 0, SEEK_CUR) : -1, status_flags};
    has_gaps |= n != first_free_descriptor;
    first_free_descriptor = n + 1;
    if (keep_copies) must(SYS(dup3, n, copy_of(n), O_CLOEXEC), "keep a descriptor");
  }
}

/* Resets the offsets, which are shared with the server and every other child. */
void descriptors_rewind(void) {
  for (int n = 0; n < first_free_descriptor; n++)
    if (saved[n].offset >= 0) SYS(lseek, n, saved[n].offset, SEEK_SET);
}

/* Resets status flags and locks. They are shared too, and so would outlive the child that set them.
 * */
void descriptors_reset_shared(void) {
  const struct flock unlock = {.l_type = F_UNLCK};
  for (int n = 0; n < first_free_descriptor; n++) {
    if (!saved[n].open) continue;
    SYS(fcntl, n, F_SETFL, saved[n].status_flags);
    if (saved[n].offset < 0) continue;
    SYS(flock, n, LOCK_UN);
    SYS(fcntl, n, F_OFD_SETLK, &unlock);
  }
}

static bool is_ours(unsigned descriptor) {
  return descriptor - FIRST_OWN_DESCRIPTOR < OWN_DESCRIPTORS;
}

static long close_all_but_ours(unsigned first, unsigned last, long flags) {
  const unsigned after = FIRST_OWN_DESCRIPTOR + OWN_DESCRIPTORS;
  if (first > last) return -EINVAL;
  if (first < FIRST_OWN_DESCRIPTOR)
    gate(CLOSE_RANGE, first, last < FIRST_OWN_DESCRIPTOR ? last : FIRST_OWN_DESCRIPTOR - 1, flags, 0, 0, 0);
  if (last >= after) gate(CLOSE_RANGE, first > after ? first : after, last, flags, 0, 0, 0);
  return 0;
}

bool descriptors_emulate(const struct call *call, long *result) {
  const long *a = call->arg;
  switch (call->number) {
  case SYS_close:
    *result = is_ours(a[0]) ? -EBADF : perform(call);
    break;
  case CLOSE_RANGE:
    *result = close_all_but_ours(a[0], a[1], a[2]);
    break;
  case SYS_dup2: case SYS_dup3:
    if ((unsigned)a[1] >= FIRST_OWN_DESCRIPTOR) return false;
    *result = perform(call);
    break;
  case SYS_fcntl:
    /* Status flags and locks on the server's descriptors would outlast the run. */
    if (a[0] < first_free_descriptor && a[1] > F_GETFL && a[1] != F_DUPFD_CLOEXEC) return false;
    *result = perform(call);
    if (*result >= FIRST_OWN_DESCRIPTOR && a[1] != F_GETFL) snapshot_discard(call->number);
    if (a[1] != F_SETFD) return true;
    break;
  default:
    return false;
  }
  disturbed = true;
  return true;
}

/* Restores the descriptors. Returns false if the run opened so many that some may lie among or
 * above our own. */
bool descriptors_restore(void) {
  if (SYS(close, FIRST_OWN_DESCRIPTOR - 1) == 0) return false;
  gate(CLOSE_RANGE, first_free_descriptor, FIRST_OWN_DESCRIPTOR - 1, 0, 0, 0, 0);
  if (!disturbed && !has_gaps) return true;
  disturbed = false;
  for (int n = 0; n < first_free_descriptor; n++) {
    if (saved[n].open) SYS(dup3, copy_of(n), n, saved[n].close_on_exec ? O_CLOEXEC : 0);
    else SYS(close, n);
  }
  return true;
}
