// Copies the IP's counters at the moments when one of them reaches given values.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "verilated.h"
#include "verilated_syms.h"

// Mirrored by `_Watch` in sim.py. `samples` has a row for each of the rising `marks`.
struct Watch {
    uint64_t counter, mark_count;
    const uint64_t* marks;
    uint64_t* samples;
    uint64_t reached, previous;
};

class Sampler {
public:
    // Takes the first instance, in the order of their names, that has all the counters: core 0's.
    bool find(VerilatedContext& context, const std::vector<std::string>& names) {
        for (const auto& [path, scope] : *context.scopeNameMap()) {
            counters_.clear();
            for (const auto& name : names)
                if (const auto* found = scope->varFind(name.c_str()); found && found->vltype() == VLVT_UINT64)
                    counters_.push_back(static_cast<const uint64_t*>(found->datap()));
            if (counters_.size() == names.size()) return true;
        }
        return false;
    }

    void watch(Watch* watches, size_t count) {
        watches_ = watches;
        count_ = count;
        for (size_t n = 0; n < count; ++n) watches[n].previous = *counters_[watches[n].counter];
    }

    void clock() {
        for (size_t n = 0; n < count_; ++n) {
            Watch& watch = watches_[n];
            // Only a rise counts, since the last job's values stand until the next one clears them.
            const uint64_t value = *counters_[watch.counter];
            if (value > watch.previous)
                for (; watch.reached < watch.mark_count && watch.marks[watch.reached] <= value; ++watch.reached)
                    for (size_t at = 0; at < counters_.size(); ++at)
                        watch.samples[watch.reached * counters_.size() + at] = *counters_[at];
            watch.previous = value;
        }
    }

private:
    std::vector<const uint64_t*> counters_;
    Watch* watches_ = nullptr;
    size_t count_ = 0;
};
