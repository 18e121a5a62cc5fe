/* The layout of the memory and files that rcabench and the runtime share.
 * src/engine/exec/server/protocol.rs mirrors this file. */
#pragma once
#include <stdint.h>

/* Descriptors that the runtime is started with, and closes. AFL's runtime uses 198 and 199. */
enum { PLAN_FD = 187, SHARED_FD = 188, RUNTIME_FD = 189 };

/* The shared file is a control block of this size, then the probes' data. */
enum { CONTROL_SIZE = 40 << 10, MAX_FRAMES = 256, MAX_PLACES = 32, LATE_INPUT_SIZE = 32 << 10 };
enum { MAX_THROWN_FRAMES = 64, MAX_PUBLISHED_MODULES = 128 };

/* Events and faults are numbered from here, so that a wild write is unlikely to produce one. */
enum { MARK = 0x5ca1ab00 };

/* The two sides take turns: each sets `turn`, wakes the other and waits on it as a futex. */
enum turn { TURN_PROGRAM, TURN_RCABENCH = MARK };

enum event {
  EVENT_READY = MARK + 1, /* The server has started. */
  EVENT_ENDED,      /* A run is over: see `status` and `fault`. */
  EVENT_STREAM,     /* The stream is full, and the run goes on once it is read. */
  EVENT_NEEDS_FORK, /* The run made system call `status`, which a snapshot cannot undo. */
  EVENT_FAILED,     /* The runtime could not do what `text` says; `status` is the errno. */
};

enum fault {
  FAULT_NONE,
  FAULT_SIGNAL = MARK + 1, /* `detail` is the signal. */
  FAULT_STACK_OVERFLOW,
  FAULT_ACCESS,         /* An inline check failed; `detail` is the shadow byte. */
  FAULT_REPORT,         /* The sanitizer's runtime found the error that `text` names. */
  FAULT_LOOP,           /* The run had spent its rounds, and was stopped in its loop. */
  FAULT_STOPPED,        /* rcabench sent STOP_SIGNAL. */
  FAULT_FILE_FULL,      /* A write reached the size limit; `fault_address` is the byte's. */
  FAULT_TARGET_EXIT,    /* A fuzz target called exit. */
  FAULT_INPUT_WRITE,    /* A fuzz target wrote to its input. */
};

/* The failures other than crashes that are looked for. */
enum watch {
  WATCH_LIMITS = 1,
  WATCH_RESULT = 2,
  WATCH_TARGET_EXIT = 4,
  WATCH_INPUT_WRITE = 8,
  WATCH_LEAKS = 16,
};

/* The signal that asks the server to have the present run end itself, wherever it is. */
enum { STOP_SIGNAL = 30 }; /* SIGPWR */

enum note {
  NOTE_FILES = 1,     /* The run may have changed files. */
  NOTE_DISCARDED = 2, /* The process could not be restored; `detail_call` is to blame. */
  NOTE_HANDLING = 4,  /* The program's own handler was given the fault, and has not come back. */
  NOTE_RECOVERED = 8, /* It left that handler by longjmp. */
  NOTE_IN_CHILD = 16, /* The fault was in a process that the program forked. */
};

enum { PLACE_REGISTER, PLACE_WORD, PLACE_FITTED_COPY, PLACE_ZEROED_COPY, PLACE_UNCHECKED_COPY };

/* A register or some memory that depends on the input at the late point. See `InputSlot` in
 * src/engine/exec/server/snapshot_point.rs. */
struct place {
  uint64_t kind;
  uint64_t address; /* Or a register's number. */
  uint64_t size;    /* A number's width, or the length of a copy's trailer. */
  int64_t offset;   /* What a number adds to the input's length. */
};

struct control {
  uint32_t turn;
  uint32_t cancellations; /* A futex, raised each time the server has obeyed SIGTERM. */

  /* Set by rcabench before the program starts. */
  uint64_t snapshots; /* Whether to restore in place rather than fork. */
  uint64_t warm;      /* Whether to warm up ASan's allocator. */
  uint64_t depth;     /* How many of the user's frames a crash must record. */
  uint64_t data_size, stream_at, stream_size;
  uint64_t input_device, input_inode;
  uint64_t fuzz_target, fuzz_initialize; /* As frames: what to call instead of main, or 0. */
  uint64_t fuzz_driver;                  /* As a frame: what to replace instead of main, or 0. */
  uint64_t panic_entry;                  /* As a frame: where to stop a Rust panic, or 0. */
  uint64_t ends_at_fault; /* Whether a fault ends the run even if the program could survive it. */
  uint64_t serves_before_main; /* Whether to start the server at once. */
  uint64_t watches;            /* A set of `enum watch`. */
  uint64_t repeats;            /* How often a fuzz target is given each input. */
  uint64_t wanted_loop;        /* As a frame: the only loop in which to stop a run, or 0. */
  uint64_t window;             /* For how many rounds a run's loops are compared; may change. */
  uint64_t is_stopping;        /* Whether STOP_SIGNAL is meant for the present run; changes. */
  uint64_t late_point; /* Where to start the server, as a frame; 0 for the input's first use. */
  uint64_t input_size; /* With a late point: that of the reference, and then of each input. */
  uint64_t place_count;
  struct place places[MAX_PLACES];

  uint64_t first_guard; /* rcabench looks at both guards after every run. */

  /* Set by the runtime. */
  uint64_t loaded;
  uint64_t allocators[5]; /* The addresses of malloc, calloc, realloc, aligned_alloc and free. */
  uint64_t event, status, notes, detail_call;
  uint64_t ending; /* The event that a child leaves for the server to post, with `status`. */
  uint64_t child_cpu_ns; /* The clock of the process that runs inputs, as a run begins. */
  uint64_t stream_bytes;
  uint64_t fault, detail, fault_address, frame_count;
  uint64_t error_number; /* The faulting thread's errno. */
  uint64_t frames[MAX_FRAMES]; /* The module in the high half, the offset in the low. */
  uint64_t thrown_count, thrown_frames[MAX_THROWN_FRAMES]; /* Where the latest exception began. */
  uint64_t nearest_heap_byte; /* In the block that ASan would name for the fault, or 0. */
  uint64_t bases[MAX_PUBLISHED_MODULES][2]; /* Where each module starts, and its copy. */
  char text[128];

  uint64_t last_guard;

  char input[LATE_INPUT_SIZE]; /* With a late point, set by rcabench for each run. */
};

/* The start of the probes' data. src/engine/probe/layout.rs has the rest. */
struct probe_header {
  char *cursor, *limit;
  uint64_t path_hash, guard, argument;
  int64_t rounds_left; /* Each round of a loop or a recursion takes one, if limits are watched. */
};

/* The plan is a count and then one of these for each module. `*_at` are offsets in the plan. */
struct module_plan {
  uint64_t device, inode;
  uint64_t span_start, span_size; /* Link-time. Offsets in the module count from the start. */
  uint64_t code_at, code_size;
  uint64_t table_at, table_size;
  uint64_t relocations_at, relocation_count;
  uint64_t patches_at, patch_count;
  uint64_t map_at, map_count;
  uint64_t ordered_count; /* The map is sorted by copy; this much of it, by original too. */
};

struct patch {
  uint32_t original, copy;
};

struct map_entry {
  uint32_t copy, original;
  uint32_t lowered; /* How far a probe has lowered the stack pointer here. */
};

/* Copies of this many bytes or more go through HOOK_LONG_COPY. */
enum { LONG_COPY = 16 << 20 };

/* The entry points of an unwinder. One that is linked into the program is sent to libgcc's. */
#define UNWINDER_FUNCTIONS(X) \
  X(Find_FDE) X(SetIP) X(RaiseException) X(Resume) X(Resume_or_Rethrow) X(ForcedUnwind) \
  X(DeleteException) X(Backtrace) X(GetGR) X(SetGR) X(GetIP) X(GetIPInfo) X(GetCFA) \
  X(GetLanguageSpecificData) X(GetRegionStart) X(GetDataRelBase) X(GetTextRelBase)

/* A module's copy starts with a table of these hooks, which the runtime fills in. There is one
 * from HOOK_UNWINDER on for each of UNWINDER_FUNCTIONS. */
enum hook { HOOK_FLUSH, HOOK_ACCESS, HOOK_LONG_COPY, HOOK_ERROR, HOOK_ROUND, HOOK_UNWINDER };
