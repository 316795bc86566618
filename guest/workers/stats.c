/* The worker that samples the whole VM's CPU, memory, disk and I/O. */
#include "guest/child.h"
#include "guest/platform.h"
#include "guest/workers/workers.h"
#include "protocol/base/io.h"
#include "protocol/base/text.h"
#include <fcntl.h>
#include <sys/statvfs.h>
#include <sys/sysinfo.h>
#include <time.h>
#include <unistd.h>

static uint64_t busy_ms(void) {
    enum { USER, NICE, SYSTEM, IDLE, IOWAIT, IRQ, SOFTIRQ, COLUMNS };
    char text[256];
    if (read_text_at(AT_FDCWD, "/proc/stat", text, sizeof text) < 0) return 0;
    char *at = text + strcspn(text, " ");
    uint64_t ticks = 0;
    for (int column = USER; column < COLUMNS; column++) {
        uint64_t value = strtoull(at, &at, 10);
        if (column != IDLE && column != IOWAIT) ticks += value;
    }
    return ticks * 1000 / (uint64_t)sysconf(_SC_CLK_TCK);
}

static struct stats sample(void) {
    char memory[1024], events[8192];
    struct statvfs disk = {0};
    read_text_at(AT_FDCWD, "/proc/meminfo", memory, sizeof memory);
    read_text_at(AT_FDCWD, "/proc/vmstat", events, sizeof events);
    statvfs("/", &disk);

    uint64_t total_kib = text_number_after(memory, "MemTotal:");
    struct stats stats = {
        .uptime_ms = monotonic_ms(),
        .cpus = (uint64_t)get_nprocs(),
        .cpu_ms = busy_ms(),
        .memory_total_bytes = total_kib * KIB,
        .memory_used_bytes = (total_kib - text_number_after(memory, "MemAvailable:")) * KIB,
        .memory_cache_bytes = text_number_after(memory, "Cached:") * KIB,
        .disk_total_bytes = disk.f_blocks * disk.f_frsize,
        .disk_used_bytes = (disk.f_blocks - disk.f_bfree) * disk.f_frsize,
        .read_bytes = text_number_after(events, "pgpgin ") * KIB,
        .written_bytes = text_number_after(events, "pgpgout ") * KIB,
    };
    if (platform->amend_stats) platform->amend_stats(&stats);
    return stats;
}

int work_stats(struct work *work, struct error *err) {
    uint64_t interval_ms = MAX(work->start->interval_ms, 10);
    struct timespec interval = {(time_t)(interval_ms / 1000), (long)(interval_ms % 1000) * 1000000};
    child_report_ready();
    while (work_emit(work, &(struct record){RECORD_STATS, .stats = sample()}, err) == 0 &&
           work_flush(work, err) == 0)
        nanosleep(&interval, NULL);
    return -1;
}
