// The simulated external memory: an AXI4 slave that also checks its master.
//
// One port serves reads and writes, a beat a cycle, and rests for kBurstOverhead cycles after each
// burst. Of the read and the write that could move a beat, the one addressed first goes. A burst's
// first read beat, or its write response, comes kLatency cycles after its address at the earliest.
// Writes land only with their response, so a master that does not wait for it reads stale bytes.
#pragma once

#include <array>
#include <cstdint>
#include <cstring>
#include <deque>
#include <random>
#include <string>
#include <vector>

constexpr uint64_t kLatency = 40;
constexpr uint64_t kBurstOverhead = 2;
constexpr size_t kQueueDepth = 64;
constexpr uint64_t kPageBytes = 4096;
constexpr uint64_t kIncr = 1, kOkay = 0, kDecodeError = 3;

// The widest that AXI allows.
using Beat = std::array<uint8_t, 128>;

// These have no padding, so that memcmp compares them.
struct AddressChannel {
    uint64_t valid, id, addr, len, size, burst, lock, cache, prot;
};
struct WriteChannel {
    uint64_t valid, last;
    std::array<uint8_t, sizeof(Beat) / 8> strb;
    Beat data;
};
struct MasterPins {
    AddressChannel ar, aw;
    WriteChannel w;
    uint64_t rready, bready;
};
struct SlavePins {
    uint64_t arready, awready, wready, rvalid, rid, rresp, rlast, bvalid, bid, bresp;
    Beat rdata;
};

// What the memory does wrong on purpose. Mirrored by `Mishaps` in mishaps.py.
struct Mishaps {
    // The read beat and the write burst of these numbers, counted from 1, get `response`.
    uint64_t read_beat, write_burst, response;
    // A bit for each of AR, AW, W, R and B that stands still for `stall_cycles`, `stall_after` cycles on.
    uint64_t channels, stall_after, stall_cycles;
    // Unless `fence_end` is 0, a burst outside these addresses is a violation.
    uint64_t fence_start, fence_end;
};
// What has happened since the mishaps were set. Mirrored by `Traffic` in mishaps.py.
struct Traffic {
    uint64_t read_beats, write_bursts, failed_address;
};

// Stalls one channel for a fraction of the cycles, in runs that are mostly short and sometimes long.
class Staller {
public:
    bool next(std::mt19937_64& random, double fraction) {
        if (remaining_ == 0) {
            stalled_ = (random() >> 11) * 0x1p-53 < fraction;
            const uint64_t draw = random();
            remaining_ = 1 + (draw >> 8) % (draw % 16 ? 3 : 64);
        }
        --remaining_;
        return stalled_;
    }

private:
    uint64_t remaining_ = 0;
    bool stalled_ = false;
};

class AxiMemory {
public:
    AxiMemory(uint8_t* bytes, uint64_t start, uint64_t size, uint64_t beat_bytes, double stalls, uint64_t seed)
        : bytes_(bytes), start_(start), size_(size), beat_bytes_(beat_bytes), stalls_(stalls), random_(seed) {}

    SlavePins pins{};
    std::string violation;  // the first rule that the master broke
    uint64_t cycle = 0;
    uint64_t last_transfer = 0;
    Traffic traffic{};

    void suffer(const Mishaps& mishaps) {
        mishaps_ = mishaps;
        stall_start_ = cycle + mishaps.stall_after;
        traffic = {};
    }

    size_t open_bursts() const { return reads_.size() + writes_.size() + written_.size() + pins.rvalid; }

    // Sets `pins` for this cycle.
    void drive(bool wvalid) {
        enum { kAr, kAw, kW, kR, kB, kChannels };
        bool stalled[kChannels] = {};
        if (stalls_ > 0)
            for (int n = 0; n < kChannels; ++n) stalled[n] = stallers_[n].next(random_, stalls_);
        if (mishaps_.channels && cycle >= stall_start_ && cycle - stall_start_ < mishaps_.stall_cycles)
            for (int n = 0; n < kChannels; ++n) stalled[n] |= mishaps_.channels >> n & 1;

        pins.arready = !stalled[kAr] && reads_.size() < kQueueDepth;
        pins.awready = !stalled[kAw] && writes_.size() + written_.size() < kQueueDepth;

        const bool port_free = cycle >= port_free_at_;
        const bool can_read =
            port_free && !stalled[kR] && !pins.rvalid && !reads_.empty() && cycle >= reads_.front().due;
        const bool can_write = port_free && !stalled[kW] && !writes_.empty();
        const bool read = can_read && !(can_write && wvalid && writes_.front().due < reads_.front().due);
        pins.wready = can_write && !read;
        if (read) fetch_beat();

        if (!pins.bvalid && !stalled[kB] && !written_.empty() && cycle >= written_.front().due) respond();
    }

    // The clock edge that ends this cycle.
    void clock(const MasterPins& master) {
        hold("AR", master.ar, pins.arready, held_ar_);
        hold("AW", master.aw, pins.awready, held_aw_);
        hold("W", master.w, pins.wready, held_w_);
        if (master.w.valid && pins.wready) take_beat(master.w);
        if (master.ar.valid && pins.arready) reads_.push_back(accept("AR", master.ar));
        if (master.aw.valid && pins.awready) writes_.push_back(accept("AW", master.aw));
        if (pins.rvalid && master.rready) {
            pins.rvalid = false;
            pins.rdata.fill(0xA5);  // shows up a master that takes data late
            last_transfer = cycle;
        }
        if (pins.bvalid && master.bready) {
            pins.bvalid = false;
            written_.pop_front();
            last_transfer = cycle;
        }
        ++cycle;
    }

private:
    struct Burst {
        uint64_t id, offset, beats, due;
        bool in_range;
        uint64_t moved;
        std::vector<WriteChannel> data;
    };

    void complain(const std::string& rule) {
        if (violation.empty()) violation = rule + " in cycle " + std::to_string(cycle);
    }

    template <typename Channel>
    void hold(const char* name, const Channel& now, bool ready, Channel& held) {
        if (held.valid && std::memcmp(&now, &held, sizeof now))
            complain(std::string(name) + " changed while it was stalled");
        if (now.valid && !ready) held = now;
        else held.valid = false;
    }

    Burst accept(const std::string& name, const AddressChannel& address) {
        const uint64_t beats = address.len + 1, length = beats * beat_bytes_, offset = address.addr - start_;
        if (address.burst != kIncr) complain(name + " burst is not INCR");
        if (uint64_t{1} << address.size != beat_bytes_) complain(name + " burst is not of full width");
        if (address.addr % beat_bytes_) complain(name + " address is not aligned to a beat");
        if (address.addr % kPageBytes + length > kPageBytes) complain(name + " burst crosses 4 KiB");
        if (mishaps_.fence_end && (address.addr < mishaps_.fence_start || address.addr + length > mishaps_.fence_end))
            complain(name + " burst leaves the window");
        last_transfer = cycle;
        return {address.id, offset, beats, cycle + kLatency, offset < size_ && length <= size_ - offset, 0, {}};
    }

    // Counts a beat through the port, and tells whether it was the burst's last.
    bool advance(Burst& burst) {
        const bool last = ++burst.moved == burst.beats;
        if (last) port_free_at_ = cycle + 1 + kBurstOverhead;
        return last;
    }

    uint64_t response(const Burst& burst, uint64_t offset, bool failing) {
        if (failing) traffic.failed_address = start_ + offset;
        return failing ? mishaps_.response : burst.in_range ? kOkay : kDecodeError;
    }

    void fetch_beat() {
        Burst& burst = reads_.front();
        const uint64_t offset = burst.offset + burst.moved * beat_bytes_;
        pins.rresp = response(burst, offset, ++traffic.read_beats == mishaps_.read_beat);
        if (pins.rresp == kOkay) std::memcpy(pins.rdata.data(), bytes_ + offset, beat_bytes_);
        pins.rvalid = true;
        pins.rid = burst.id;
        pins.rlast = advance(burst);
        if (pins.rlast) reads_.pop_front();
    }

    void take_beat(const WriteChannel& beat) {
        Burst& burst = writes_.front();
        burst.data.push_back(beat);
        const bool last = advance(burst);
        if (last != bool(beat.last)) complain("WLAST does not mark the burst's last beat");
        if (last) {
            written_.push_back(std::move(burst));
            writes_.pop_front();
        }
        last_transfer = cycle;
    }

    void respond() {
        const Burst& burst = written_.front();
        pins.bresp = response(burst, burst.offset, ++traffic.write_bursts == mishaps_.write_burst);
        if (pins.bresp == kOkay)
            for (uint64_t n = 0; n < burst.beats; ++n)
                for (uint64_t lane = 0; lane < beat_bytes_; ++lane)
                    if (burst.data[n].strb[lane / 8] >> lane % 8 & 1)
                        bytes_[burst.offset + n * beat_bytes_ + lane] = burst.data[n].data[lane];
        pins.bvalid = true;
        pins.bid = burst.id;
    }

    uint8_t* const bytes_;
    const uint64_t start_, size_, beat_bytes_;
    const double stalls_;
    std::mt19937_64 random_;
    Staller stallers_[5];
    std::deque<Burst> reads_, writes_, written_;
    uint64_t port_free_at_ = 0;
    Mishaps mishaps_{};
    uint64_t stall_start_ = 0;
    AddressChannel held_ar_{}, held_aw_{};
    WriteChannel held_w_{};
};
