// Clocks the Verilated IP against AxiMemory, and drives its AXI4-Lite port for sim.py.
#undef if  // model_tuning.h's, which Verilator puts before every file

#include <memory>

#include "Vopendpu.h"
#include "axi_memory.h"
#include "sampler.h"
#if VM_TRACE
#include "verilated_vcd_c.h"
#endif

namespace {

constexpr int kResetCycles = 16;
constexpr int kRegisterCycles = 1000;

// Mirrored by `_State` in sim.py.
struct State {
    uint64_t cycle, last_transfer, interrupt_cycle, irq, open_bursts;
    const char* violation;
    Traffic traffic;
};

#define ADDRESS_CHANNEL(p) \
    { p##valid, p##id, p##addr, p##len, p##size, p##burst, p##lock, p##cache, p##prot }

class Harness {
public:
    Harness(uint8_t* bytes, uint64_t start, uint64_t size, double stalls, int seed, const char* waveform)
        : memory_(bytes, start, size, sizeof top_->m_axi_rdata, stalls, seed) {
        context_.threads(1);
        context_.randReset(2);
        context_.randSeed(seed + 1);  // 0 would ask for a different seed each time
        context_.traceEverOn(waveform != nullptr);
        top_ = std::make_unique<Vopendpu>(&context_);
#if VM_TRACE
        top_->trace(&trace_, 99);
        trace_.open(waveform);
#endif
        top_->s_axil_awvalid = top_->s_axil_wvalid = top_->s_axil_arvalid = 0;
        top_->s_axil_awprot = top_->s_axil_arprot = 0;
        top_->s_axil_bready = top_->s_axil_rready = 1;
        top_->s_axil_wstrb = 0xF;
        top_->aresetn = 0;
        apply(memory_.pins);
        for (int n = 0; n < kResetCycles; ++n) {
            set_clock(0);
            set_clock(1);
        }
        top_->aresetn = 1;
    }

    ~Harness() {
        top_->final();
#if VM_TRACE
        trace_.close();
#endif
    }

    // Verilator finds the context through a thread-local pointer, and a process may have several.
    Harness& enter() {
        Verilated::threadContextp(&context_);
        return *this;
    }

    void run(uint64_t cycles) {
        for (; cycles && !top_->irq && memory_.violation.empty(); --cycles) {
            begin_cycle();
            end_cycle();
        }
    }

    uint32_t access(uint32_t offset, bool write, uint32_t value) {
        top_->s_axil_awaddr = top_->s_axil_araddr = offset;
        top_->s_axil_wdata = value;
        top_->s_axil_awvalid = top_->s_axil_wvalid = write;
        top_->s_axil_arvalid = !write;
        for (int n = 0; n < kRegisterCycles; ++n) {
            begin_cycle();
            const bool aw = top_->s_axil_awready, w = top_->s_axil_wready, ar = top_->s_axil_arready;
            const bool answered = write ? top_->s_axil_bvalid : top_->s_axil_rvalid;
            const uint32_t data = top_->s_axil_rdata;
            end_cycle();
            top_->s_axil_awvalid &= !aw;
            top_->s_axil_wvalid &= !w;
            top_->s_axil_arvalid &= !ar;
            if (answered) return data;
        }
        memory_.violation = "the register port did not answer";
        return 0;
    }

    bool watch(const std::vector<std::string>& counters, Watch* watches, size_t count) {
        if (count && !sampler_.find(context_, counters)) return false;
        sampler_.watch(watches, count);
        return true;
    }

    void suffer(const Mishaps& mishaps) { memory_.suffer(mishaps); }

    State state() const {
        return {memory_.cycle,         memory_.last_transfer,     interrupt_cycle_, top_->irq,
                memory_.open_bursts(), memory_.violation.c_str(), memory_.traffic};
    }

private:
    void set_clock(bool level) {
        top_->aclk = level;
        top_->eval();
#if VM_TRACE
        trace_.dump(context_.time());
        context_.timeInc(5000);  // picoseconds: a 100 MHz clock
#endif
    }

    void apply(const SlavePins& pins) {
        top_->m_axi_arready = pins.arready;
        top_->m_axi_awready = pins.awready;
        top_->m_axi_wready = pins.wready;
        top_->m_axi_rvalid = pins.rvalid;
        top_->m_axi_rid = pins.rid;
        top_->m_axi_rresp = pins.rresp;
        top_->m_axi_rlast = pins.rlast;
        top_->m_axi_bvalid = pins.bvalid;
        top_->m_axi_bid = pins.bid;
        top_->m_axi_bresp = pins.bresp;
        // Verilator keeps a port of any width in little-endian order on a little-endian host.
        std::memcpy(static_cast<void*>(&top_->m_axi_rdata), pins.rdata.data(), sizeof top_->m_axi_rdata);
    }

    void begin_cycle() {
        memory_.drive(top_->m_axi_wvalid);
        apply(memory_.pins);
        set_clock(0);
    }

    void end_cycle() {
        MasterPins master{ADDRESS_CHANNEL(top_->m_axi_ar),
                          ADDRESS_CHANNEL(top_->m_axi_aw),
                          {top_->m_axi_wvalid, top_->m_axi_wlast, {}, {}},
                          top_->m_axi_rready,
                          top_->m_axi_bready};
        static_assert(sizeof top_->m_axi_wdata <= sizeof(Beat));
        std::memcpy(master.w.strb.data(), &top_->m_axi_wstrb, sizeof top_->m_axi_wstrb);
        std::memcpy(master.w.data.data(), &top_->m_axi_wdata, sizeof top_->m_axi_wdata);
        memory_.clock(master);
        const bool was_raised = top_->irq;
        set_clock(1);
        if (top_->irq && !was_raised) interrupt_cycle_ = memory_.cycle;
        sampler_.clock();
    }

    VerilatedContext context_;
    std::unique_ptr<Vopendpu> top_;
#if VM_TRACE
    VerilatedVcdC trace_;
#endif
    AxiMemory memory_;
    Sampler sampler_;
    uint64_t interrupt_cycle_ = 0;
};

}  // namespace

#define EXPORT extern "C" __attribute__((visibility("default")))

static Harness& enter(void* harness) { return static_cast<Harness*>(harness)->enter(); }

EXPORT void* sim_open(uint8_t* bytes, uint64_t start, uint64_t size, double stalls, int seed, const char* waveform) {
    return new Harness(bytes, start, size, stalls, seed, waveform);
}

EXPORT void sim_close(void* harness) { delete &enter(harness); }

// Stops early at the interrupt or at a violation.
EXPORT void sim_run(void* harness, uint64_t cycles) { enter(harness).run(cycles); }

EXPORT uint32_t sim_access(void* harness, uint32_t offset, bool write, uint32_t value) {
    return enter(harness).access(offset, write, value);
}

// The watches replace any earlier ones, and must outlive their use. False if the design lacks the counters.
EXPORT bool sim_watch(void* harness, const char** counters, size_t counter_count, Watch* watches, size_t count) {
    return enter(harness).watch({counters, counters + counter_count}, watches, count);
}

EXPORT void sim_suffer(void* harness, const Mishaps* mishaps) { enter(harness).suffer(*mishaps); }

EXPORT void sim_state(void* harness, State* state) { *state = enter(harness).state(); }
