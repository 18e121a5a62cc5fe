/* Restores the address space, by taking away at the end of a run whatever it has mapped.
 *
 * Fresh anonymous memory is a window, opened with mprotect on a range that the snapshot has
 * reserved. A closed window faults as unmapped memory would, but keeps its pages, so the next run
 * takes no page faults. Anything else is really mapped and really unmapped. */
#include <fcntl.h>

#include "runtime.h"

enum { MAX_REGIONS = 8192, MAX_MAPPINGS = 1024 };
#define POOL_SIZE (64UL << 20)
#define HEAP_ROOM (64UL << 20)
#define LARGEST_WINDOW (4UL << 20)
#define VAST (1UL << 30)
#define WRITABLE (PROT_READ | PROT_WRITE)
#define RESERVE (MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE)

/* The snapshot's private mappings that are writable or inaccessible, in order. */
PERSISTENT static struct {
  struct range range;
  enum region kind;
} regions[MAX_REGIONS];
PERSISTENT static size_t region_count;

static struct mapping {
  struct range range;
  bool is_window, reprotected;
} mappings[MAX_MAPPINGS];
static size_t mapping_count;

/* Like the kernel, the pool hands out its highest free addresses. */
PERSISTENT static struct range pool;
PERSISTENT static uintptr_t start_break, break_limit;
static uintptr_t pool_top, current_break;
/* The pages of the heap that this run has given back or asked for. */
static struct range heap_moved;

static const char *parse_hex(const char *at, uintptr_t *value) {
  for (*value = 0; *at != '-' && *at != ' '; at++) *value = *value * 16 + (*at <= '9' ? *at - '0' : *at - 'a' + 10);
  return at + 1;
}

/* Adds a line of /proc/self/maps, which starts like "7f00-7f80 rw-p", to `regions`. */
static void add_region(const char *line) {
  struct range range;
  const char *access = parse_hex(parse_hex(line, &range.start), &range.end);
  bool reserved = access[0] == '-' && access[1] == '-' && access[2] == '-';
  if (access[3] != 'p' || (access[1] != 'w' && !reserved)) return;
  enum region kind = reserved ? REGION_RESERVED : REGION_WRITABLE;
  if (region_count && regions[region_count - 1].kind == kind && regions[region_count - 1].range.end == range.start) {
    regions[region_count - 1].range.end = range.end;
    return;
  }
  if (region_count == MAX_REGIONS) fail("list the program's mappings", -E2BIG);
  regions[region_count].range = range;
  regions[region_count++].kind = kind;
}

static void read_regions(void) {
  char buffer[4096], line[48] = {0};
  size_t length = 0;
  long file = must(SYS(open, "/proc/self/maps", O_RDONLY), "read /proc/self/maps");
  for (long size; (size = SYS(read, file, buffer, sizeof buffer)) > 0;) {
    for (long i = 0; i < size; i++) {
      if (length < sizeof line) line[length++] = buffer[i];
      if (buffer[i] != '\n') continue;
      add_region(line);
      length = 0;
    }
  }
  SYS(close, file);
}

void mappings_save(void) {
  pool.start = must(SYS(mmap, 0, POOL_SIZE, PROT_NONE, RESERVE, -1, 0), "reserve memory");
  pool_top = pool.end = pool.start + POOL_SIZE;
  current_break = start_break = SYS(brk, 0);
  heap_moved.start = heap_moved.end = break_limit = PAGE_UP(start_break);
  uintptr_t room = SYS(mmap, break_limit, HEAP_ROOM, PROT_NONE, RESERVE, -1, 0);
  if (room == break_limit) break_limit += HEAP_ROOM;
  read_regions();
}

/* Returns the index of the first region that ends after `address`. */
static size_t region_from(uintptr_t address) {
  size_t low = 0, high = region_count;
  while (low < high) {
    size_t middle = (low + high) / 2;
    if (regions[middle].range.end <= address) low = middle + 1;
    else high = middle;
  }
  return low;
}

/* Returns the kind of region that the snapshot has in all of `range`. */
enum region mappings_region(struct range range) {
  const size_t at = region_from(range.start);
  return at < region_count && range_contains(regions[at].range, range) ? regions[at].kind : REGION_OTHER;
}

static struct mapping *find(struct range range, bool (*relation)(struct range, struct range)) {
  for (size_t i = mapping_count; i-- > 0;)
    if (relation(mappings[i].range, range)) return &mappings[i];
  return NULL;
}

/* Returns the first vast reserved region after `from` in which this run has opened nothing, or an
 * empty one at the end of memory. */
struct range mappings_next_closed(uintptr_t from) {
  for (size_t at = region_from(from); at < region_count; at++) {
    const struct range range = regions[at].range;
    if (regions[at].kind != REGION_RESERVED || range.end - range.start < VAST) continue;
    if (!find(range, range_overlaps) && !range_overlaps(range, heap_moved)) return range;
  }
  return (struct range){USER_SPACE_END, USER_SPACE_END};
}

static long record(long start, size_t size, bool is_window) {
  if (start < 0) return start;
  mappings[mapping_count++] = (struct mapping){{start, start + PAGE_UP(size)}, is_window, false};
  return start;
}

static long open_window(uintptr_t start, size_t size) {
  long result = SYS(mprotect, start, size, WRITABLE);
  return result < 0 ? result : record(start, size, true);
}

static bool map(const struct call *call, long *result) {
  const long *a = call->arg;
  size_t size = PAGE_UP(a[1]);
  struct range range = {a[0], a[0] + size};
  const int kind = MAP_TYPE | MAP_ANONYMOUS | MAP_32BIT | MAP_GROWSDOWN | MAP_HUGETLB;
  bool fresh = (a[3] & kind) == (MAP_PRIVATE | MAP_ANONYMOUS) && a[2] == WRITABLE && size &&
               size <= LARGEST_WINDOW;
  if (a[3] & MAP_FIXED) {
    struct mapping *inside = find(range, range_contains);
    if (inside && !inside->is_window) *result = perform(call);
    else if (fresh && mappings_region(range) == REGION_RESERVED && !find(range, range_overlaps))
      *result = open_window(range.start, size);
    else return false;
  } else if (fresh && !a[0] && pool_top - pool.start >= size) {
    *result = open_window(pool_top -= size, size);
  } else if (a[2] == PROT_READ && size <= LARGEST_WINDOW) {
    /* This is typically the input. Its faults are taken now, where they are known to dirty nothing.
     * */
    long before = pages_faults();
    *result = record(SYS(mmap, a[0], a[1], a[2], a[3] | MAP_POPULATE, a[4], a[5]), size, false);
    pages_ignore_faults(pages_faults() - before);
  } else {
    *result = record(perform(call), size, false);
  }
  return true;
}

/* Emulates brk. The kernel's break stays where it was, and what the heap gives back is closed like
 * a window. */
static long move_break(uintptr_t wanted) {
  const uintptr_t top = PAGE_UP(current_break), new_top = PAGE_UP(wanted);
  if (new_top < wanted) return current_break;
  if (wanted < start_break && mappings_region((struct range){wanted, start_break}) != REGION_WRITABLE)
    return current_break;
  const uintptr_t room_end = heap_moved.end > break_limit ? heap_moved.end : break_limit;
  if (new_top > room_end) {
    const int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED_NOREPLACE;
    if (SYS(mmap, room_end, new_top - room_end, WRITABLE, flags, -1, 0) < 0) return current_break;
    snapshot_discard(SYS_brk);
  }
  if (new_top < top) SYS(mprotect, new_top, top - new_top, PROT_NONE);
  if (new_top > top) SYS(mprotect, top, new_top - top, WRITABLE);
  const uintptr_t reused_end = new_top < heap_moved.end ? new_top : heap_moved.end;
  if (reused_end > top) memset((void *)top, 0, reused_end - top);
  if (new_top < heap_moved.start) heap_moved.start = new_top;
  if (new_top > heap_moved.end) heap_moved.end = new_top;
  return current_break = wanted;
}

static bool alter(const struct call *call, long *result) {
  const long *a = call->arg;
  struct mapping *mapping = find((struct range){a[0], a[0] + PAGE_UP(a[1])}, range_contains);
  if (!mapping) return false;
  if (call->number == SYS_mremap) {
    if (mapping->is_window || a[3] & MREMAP_FIXED) return false;
    *result = record(perform(call), a[2], false);
  } else if (call->number == SYS_munmap && mapping->is_window) {
    *result = SYS(mprotect, a[0], a[1], PROT_NONE);
  } else {
    *result = perform(call);
  }
  mapping->reprotected = true;
  return true;
}

/* Returns whether the program cannot notice if this advice was taken, and so neither can its child.
 * */
bool mappings_is_hint(long advice) {
  enum { FREE = 8, COLD = 20, PAGEOUT = 21 };
  switch (advice) {
  case MADV_NORMAL: case MADV_RANDOM: case MADV_SEQUENTIAL: case MADV_WILLNEED: case MADV_HUGEPAGE:
  case MADV_NOHUGEPAGE: case MADV_DONTDUMP: case MADV_DODUMP: case FREE: case COLD: case PAGEOUT:
    return true;
  default:
    return false;
  }
}

static bool advise(const struct call *call, long *result) {
  const long *a = call->arg;
  if (mappings_is_hint(a[2])) {
    /* This fails for the same ranges, and leaves the pages where a restore looks for them. */
    *result = SYS(madvise, a[0], a[1], MADV_NORMAL);
    return true;
  }
  /* A window outlasts the run, and so would a guard page or any other mark on it. */
  const struct mapping *mapping = find((struct range){a[0], a[0] + PAGE_UP(a[1])}, range_contains);
  return mapping && (!mapping->is_window || a[2] == MADV_DONTNEED) && alter(call, result);
}

bool mappings_emulate(const struct call *call, long *result) {
  if (mapping_count == MAX_MAPPINGS && call->number != SYS_brk) return false;
  switch (call->number) {
  case SYS_mmap:
    return map(call, result);
  case SYS_brk:
    *result = move_break(call->arg[0]);
    return true;
  case SYS_madvise:
    return advise(call, result);
  case SYS_munmap: case SYS_mprotect: case SYS_mremap:
    return alter(call, result);
  default:
    return false;
  }
}

/* Unmaps what was really mapped, and makes the windows writable for clearing. */
void mappings_drop(void) {
  if (PAGE_UP(current_break) < heap_moved.end)
    SYS(mprotect, heap_moved.start, heap_moved.end - heap_moved.start, WRITABLE);
  for (struct mapping *m = mappings; m < mappings + mapping_count; m++) {
    size_t size = m->range.end - m->range.start;
    if (!m->is_window) SYS(munmap, m->range.start, size);
    else if (m->reprotected) SYS(mprotect, m->range.start, size, WRITABLE);
  }
}

static void close_window(struct range range) {
  pages_clear(range);
  SYS(mprotect, range.start, range.end - range.start, PROT_NONE);
}

void mappings_close_windows(void) {
  const uintptr_t heap_end = PAGE_UP(start_break);
  if (heap_moved.end > heap_end) close_window((struct range){heap_end, heap_moved.end});
  heap_moved = (struct range){heap_end, heap_end};
  for (struct mapping *m = mappings; m < mappings + mapping_count; m++) {
    if (!m->is_window) continue;
    struct range range = m->range;
    for (; m + 1 < mappings + mapping_count && m[1].is_window; m++) {
      if (m[1].range.start == range.end) range.end = m[1].range.end;
      else if (m[1].range.end == range.start) range.start = m[1].range.start;
      else break;
    }
    close_window(range);
  }
  mapping_count = 0;
  pool_top = pool.end;
  current_break = start_break;
}
