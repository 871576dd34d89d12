// Read before the C++ that Verilator writes, to make that faster and its RAMs random.
#pragma once

#include "verilated.h"

// Verilator's own take about twice the instructions. As there, an operand has no bits above its width,
// and the caller masks the result.
#define VL_EXTENDS_II(obits, lbits, lhs) IData(int32_t(IData(lhs) << (32 - (lbits))) >> (32 - (lbits)))
#define VL_EXTENDS_QQ(obits, lbits, lhs) QData(int64_t(QData(lhs) << (64 - (lbits))) >> (64 - (lbits)))
#define VL_EXTENDS_QI VL_EXTENDS_QQ
#define VL_MULS_III(lbits, lhs, rhs) (IData(lhs) * IData(rhs))
#define VL_MULS_QQQ(lbits, lhs, rhs) (QData(lhs) * QData(rhs))

// Verilator salts the value at power-up by the variable's name alone, so all words of a RAM would be equal.
#define VL_SCOPED_RAND_RESET_I(bits, scope, salt) VL_SCOPED_RAND_RESET_I(bits, scope, VL_RANDOM_Q())
#define VL_SCOPED_RAND_RESET_Q(bits, scope, salt) VL_SCOPED_RAND_RESET_Q(bits, scope, VL_RANDOM_Q())
#define VL_SCOPED_RAND_RESET_W(bits, words, scope, salt) VL_SCOPED_RAND_RESET_W(bits, words, scope, VL_RANDOM_Q())

// The model's `if`s are the enables of registers and RAMs, thousands of them, and most are off. With their
// bodies out of line, a cycle takes few jumps.
// A model with tracing reads standard headers after this one, which the macro would break.
#if !VM_TRACE
#define if(...) if (__builtin_expect(bool(__VA_ARGS__), 0))
#endif
