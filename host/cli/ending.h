/* The end of a program that relays a job: its last output, its exit status and its report. */
#pragma once

#include "host/cli/report.h"

/* Until interrupt_catch takes over, a signal writes the report and exits at once. That covers calls that
 * block for long, such as an image build. */
void ending_catch_early_signals(const struct report *report);

/* Records a signal to kiln, or a failure of the relay, if there has been one. */
void ending_note_disruption(struct outcome *outcome);

/* Waits for queued output until the deadline, settles the outcome and writes the report. */
void ending_finish(struct outcome *outcome, const struct report *report, uint64_t output_deadline_ms);
