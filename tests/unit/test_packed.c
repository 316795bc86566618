/* Packed files come back as they were, no damage to one goes unnoticed, and released formats stay readable.
 */
#include "host/disk/snapshot.h"
#include "protocol/base/cleanup.h"
#include "protocol/base/io.h"
#include <setjmp.h>
#include <stdarg.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include <cmocka.h>

#define PAGE (4 * KIB)
#define SAMPLE "tests/unit/snapshot-1"

static int carry_on(struct error *err) {
    (void)err;
    return 0;
}

static const struct packing raw = {7, false, carry_on}, squeezed = {7, true, carry_on};

static int new_file(void) {
    return memfd_create("test", MFD_CLOEXEC);
}

static size_t length_of(int fd) {
    return (size_t)lseek(fd, 0, SEEK_END);
}

static int packed(int plain, const struct packing *packing) {
    struct error err;
    int fd = new_file();
    assert_int_equal(packed_write(plain, fd, packing, &err), 0);
    return fd;
}

/* Returns the error's code. */
static int unpack(int from, int to, const struct packing *packing) {
    struct error err = {0};
    lseek(from, 0, SEEK_SET);
    return packed_read(from, to, packing, &err) < 0 ? err.code : 0;
}

static int unpack_anew(int from, const struct packing *packing) {
    AUTO_CLOSE int to = new_file();
    return unpack(from, to, packing);
}

static void assert_same(int one, int other) {
    size_t len = length_of(one);
    assert_int_equal(length_of(other), len);
    AUTO_FREE uint8_t *bytes = malloc(2 * len + 1);
    assert_int_equal(pread(one, bytes, len, 0) + pread(other, bytes + len, len, 0), 2 * len);
    assert_true(memcmp(bytes, bytes + len, len) == 0);
}

/* Holes, written zeros, text and noise, in runs of any length. */
static int random_file(unsigned short seed[3], size_t most) {
    int fd = new_file();
    for (int runs = (int)(nrand48(seed) % 12); runs > 0; runs--) {
        size_t len = (size_t)nrand48(seed) % (most / 12);
        long kind = nrand48(seed) % 4;
        AUTO_FREE uint8_t *bytes = calloc(1, len + 1);
        for (size_t i = 0; kind > 1 && i < len; i++)
            bytes[i] = (uint8_t)(kind == 2 ? 'a' + i % 7 : (size_t)nrand48(seed) >> 9);
        assert_int_equal(kind ? write_all(fd, bytes, len) : ftruncate(fd, (off_t)(length_of(fd) + len)), 0);
        lseek(fd, 0, SEEK_END);
    }
    return fd;
}

static void any_file_comes_back_the_same(void **state) {
    (void)state;
    unsigned short seed[3] = {4, 5, 6};
    for (int round = 0; round < 120; round++) {
        const struct packing *packing = round % 2 ? &raw : &squeezed;
        AUTO_CLOSE int plain = random_file(seed, round % 3 ? 4 * MIB : 24 * KIB),
                       stored = packed(plain, packing), back = new_file();
        assert_int_equal(unpack(stored, back, packing), 0);
        assert_same(plain, back);
    }
}

static void zeros_take_no_room_and_a_huge_hole_no_time(void **state) {
    (void)state;
    static const uint8_t zeros[64 * KIB];
    AUTO_CLOSE int plain = new_file(), back = new_file();
    assert_int_equal(write_all(plain, zeros, sizeof zeros), 0);
    assert_int_equal(pwrite(plain, "x", 1, 1024 * GIB), 1);
    AUTO_CLOSE int stored = packed(plain, &raw);
    assert_in_range(length_of(stored), PAGE, PAGE + 100);

    struct stat status;
    assert_int_equal(unpack(stored, back, &raw) + fstat(back, &status), 0);
    assert_int_equal(status.st_size, 1024 * GIB + 1);
    assert_int_equal(status.st_blocks * 512, PAGE);
}

static int two_small_chunks(void) {
    int fd = new_file();
    assert_int_equal(pwrite(fd, "first", 5, 10) + pwrite(fd, "second", 6, MIB), 11);
    return fd;
}

static void every_cut_and_every_changed_byte_is_noticed(void **state) {
    (void)state;
    AUTO_CLOSE int plain = two_small_chunks(), stored = packed(plain, &squeezed);
    for (off_t at = (off_t)length_of(stored); at-- > 0;) {
        uint8_t byte;
        assert_int_equal(pread(stored, &byte, 1, at), 1);
        assert_int_equal(pwrite(stored, &(uint8_t){byte ^ 0x10}, 1, at), 1);
        assert_int_equal(unpack_anew(stored, &squeezed), EBADMSG);
        assert_int_equal(pwrite(stored, &byte, 1, at), 1);
    }
    assert_int_equal(unpack_anew(stored, &squeezed), 0);
    for (off_t len = (off_t)length_of(stored); len-- > 0;) {
        assert_int_equal(ftruncate(stored, len), 0);
        assert_int_equal(unpack_anew(stored, &squeezed), EBADMSG);
    }
}

static void a_missing_chunk_another_seed_and_another_length_are_noticed(void **state) {
    (void)state;
    enum { PREFACE = 16, CHUNK = 32 + PAGE };
    AUTO_CLOSE int plain = two_small_chunks(), stored = packed(plain, &raw), shorter = new_file();
    assert_int_equal(unpack_anew(stored, &(struct packing){8, false, carry_on}), EBADMSG);
    assert_int_equal(ftruncate(shorter, MIB), 0);
    assert_int_equal(unpack(stored, shorter, &raw), EBADMSG);

    uint8_t rest[CHUNK + 32];
    assert_int_equal(pread(stored, rest, sizeof rest, PREFACE + CHUNK), sizeof rest);
    assert_int_equal(pwrite(stored, rest, sizeof rest, PREFACE), sizeof rest);
    assert_int_equal(unpack_anew(stored, &raw), EBADMSG);
}

static int give_up(struct error *err) {
    return error_set(err, ECANCELED, "enough");
}

static void a_long_task_can_be_called_off(void **state) {
    (void)state;
    AUTO_CLOSE int plain = new_file(), out = new_file();
    for (off_t at = 0; at < (off_t)(16 * MIB); at += 256 * KIB)
        assert_int_equal(pwrite(plain, "x", 1, at), 1);
    AUTO_CLOSE int stored = packed(plain, &raw);
    struct error err;
    assert_int_equal(packed_write(plain, out, &(struct packing){.carry_on = give_up}, &err), -1);
    assert_int_equal(unpack_anew(stored, &(struct packing){7, false, give_up}), ECANCELED);
}

/* The sample is never to be made again: it stands for what users have stored. */
static void a_snapshot_of_format_1_opens(void **state) {
    (void)state;
    AUTO(snapshot_close) struct snapshot snapshot;
    AUTO_CLOSE int disk = new_file(), expected = two_small_chunks();
    struct error err;
    assert_int_equal(snapshot_open(&snapshot, SAMPLE, false, &err), 0);
    assert_string_equal(snapshot.manifest.vmm, "QEMU 7.2.22");
    assert_true(snapshot.manifest.is_pause && !snapshot.manifest.has_memory);
    assert_int_equal(snapshot.manifest.memory_bytes, 512 * MIB);
    assert_int_equal(snapshot_read_part(&snapshot, PART_DISK, disk, carry_on, &err), 0);
    assert_same(disk, expected);
    assert_int_equal(snapshot_digest_image(expected), snapshot.manifest.image_digest);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(any_file_comes_back_the_same),
        cmocka_unit_test(zeros_take_no_room_and_a_huge_hole_no_time),
        cmocka_unit_test(every_cut_and_every_changed_byte_is_noticed),
        cmocka_unit_test(a_missing_chunk_another_seed_and_another_length_are_noticed),
        cmocka_unit_test(a_long_task_can_be_called_off),
        cmocka_unit_test(a_snapshot_of_format_1_opens),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
