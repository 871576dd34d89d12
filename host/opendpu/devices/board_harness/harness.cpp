// Clocks a Verilated board, and is the UART at the other end of its line, for board_sim.py.
#undef if  // model_tuning.h's, which Verilator puts before every file

#include <deque>
#include <memory>

#include "Vtestbed.h"
#include "verilated_syms.h"

namespace {

constexpr int kResetCycles = 64;
constexpr int kBitsPerByte = 10;

class Harness {
public:
    explicit Harness(double cycles_per_bit) : cycles_per_bit_(cycles_per_bit) {
        context_.threads(1);
        context_.randReset(2);
        context_.randSeed(1);
        top_ = std::make_unique<Vtestbed>(&context_);
        top_->rx = 1;
        top_->rst = 1;
        for (int n = 0; n < kResetCycles; ++n) tick();
        top_->rst = 0;
    }

    ~Harness() { top_->final(); }

    Harness& enter() {
        Verilated::threadContextp(&context_);
        return *this;
    }

    // Gives the number of bytes that the board sent. `pins`, if not null, gets the SDRAM's in each cycle.
    uint64_t run(uint64_t cycles, uint8_t* received, uint32_t* pins) {
        uint8_t* next = received;
        for (uint64_t n = 0; n < cycles; ++n) {
            transmit();
            tick();
            receive(next);
            if (pins) pins[n] = top_->sdram;
        }
        return next - received;
    }

    void* bank(const char* name) {
        return context_.scopeFind("TOP.testbed.chip")->varFind(name)->datap();
    }

    uint32_t lights() const { return top_->lights; }

    std::deque<uint8_t> to_send;

private:
    void tick() {
        for (int level : {0, 1}) {
            top_->clk = level;
            top_->eval();
        }
    }

    void transmit() {
        if (--send_wait_ > 0) return;
        send_wait_ += cycles_per_bit_;
        if (!sending_ && !to_send.empty()) {
            sending_ = to_send.front() << 1 | 1 << (kBitsPerByte - 1);
            to_send.pop_front();
        }
        top_->rx = !sending_ || sending_ & 1;
        sending_ >>= 1;
    }

    void receive(uint8_t*& next) {
        if (!bits_due_) {
            if (top_->tx) return;
            bits_due_ = kBitsPerByte;
            receive_wait_ = cycles_per_bit_ / 2;
        }
        if (--receive_wait_ > 0) return;
        receive_wait_ += cycles_per_bit_;
        receiving_ = receiving_ >> 1 | top_->tx << 8;
        if (!--bits_due_ && top_->tx) *next++ = receiving_;
    }

    VerilatedContext context_;
    std::unique_ptr<Vtestbed> top_;
    const double cycles_per_bit_;
    double send_wait_ = 0, receive_wait_ = 0;
    unsigned sending_ = 0, receiving_ = 0, bits_due_ = 0;
};

}  // namespace

#define EXPORT extern "C" __attribute__((visibility("default")))

EXPORT Harness* board_open(double cycles_per_bit) { return new Harness(cycles_per_bit); }
EXPORT void board_close(Harness* harness) { delete &harness->enter(); }
EXPORT void* board_bank(Harness* harness, const char* name) { return harness->bank(name); }
EXPORT uint32_t board_lights(Harness* harness) { return harness->lights(); }

// Gives the number of bytes that still wait for the line.
EXPORT uint64_t board_send(Harness* harness, const uint8_t* bytes, uint64_t count) {
    harness->to_send.insert(harness->to_send.end(), bytes, bytes + count);
    return harness->to_send.size();
}

EXPORT uint64_t board_run(Harness* harness, uint64_t cycles, uint8_t* received, uint32_t* pins) {
    return harness->enter().run(cycles, received, pins);
}
