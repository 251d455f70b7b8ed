#include <algorithm>
#include <cmath>
#include <complex>
#include <kissfft/kissfft.hh>

#include "cpu/routines.h"
#include "cpu/threads.h"

namespace outpace::cpu {

Kernel fourier_kernel(const Step& step, int available_threads) {
  using Complex = std::complex<double>;
  constexpr double kCyclesPerSample = 40;
  const View& x = step.operands[0];
  const View& result = step.results[0];
  const int64_t length = x.shape[1], frequencies = result.shape[1];
  const bool is_real = x.shape[2] == 1;
  const int threads =
      threads_for(static_cast<double>(x.shape[0] * length) * kCyclesPerSample, available_threads);
  // A transform holds scratch memory, so each thread has its own.
  const auto launch = [=, transforms =
                              std::vector(threads, kissfft<double>(length, false))](const Memory& memory) {
    share_out(threads, x.shape[0], [&](int thread, int64_t begin, int64_t end) {
      auto* const samples = reinterpret_cast<Complex*>(memory.workspaces[thread]);
      Complex* const spectrum = samples + length;
      for (int64_t row = begin; row < end; ++row) {
        const double* const given = elements_of<double>(memory, x) + row * length * x.shape[2];
        if (is_real) std::copy_n(given, length, samples);
        transforms[thread].transform(is_real ? samples : reinterpret_cast<const Complex*>(given), spectrum);
        // The sign of a rounding error there would decide a phase.
        if (is_real && length % 2 == 0 && std::isfinite(spectrum[length / 2].imag()))
          spectrum[length / 2].imag(0);
        std::copy_n(spectrum, frequencies,
                    reinterpret_cast<Complex*>(elements_of<double>(memory, result)) + row * frequencies);
      }
    });
  };
  return {"fourier", launch, 2 * length * int64_t{sizeof(Complex)}};
}

}  // namespace outpace::cpu
