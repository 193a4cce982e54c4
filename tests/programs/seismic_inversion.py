"""Post-stack impedance inversion with a smooth prior, and a well's travel time."""

from functools import cached_property

import numpy as np
import scipy.integrate
import scipy.ndimage as ndi
from scipy import signal


class Inversion:
    dt = 0.004

    def __init__(self, shape):
        self.shape = shape
        self.reflectivity = np.zeros(shape)
        self.observed = 0.05 * np.random.default_rng(0).standard_normal(shape)
        self.calls = 0

    @cached_property
    def wavelet(self):
        a = (np.pi * 40 * self.dt * np.arange(-3, 4)) ** 2
        return (1 - 2 * a) * np.exp(-a)

    @property
    def synthetic(self):
        traces = np.apply_along_axis(np.convolve, 0, self.reflectivity, self.wavelet, "same")
        return signal.lfilter([0.7], [1, -0.3], traces, axis=0)

    def __call__(self, model):
        self.calls += 1
        z = np.exp(model).reshape(self.shape)
        np.divide(np.diff(z, axis=0), z[1:] + z[:-1], out=self.reflectivity[:-1])
        envelope = np.abs(signal.hilbert(self.synthetic[:, 0]))
        rough = z - ndi.gaussian_filter(z, sigma=(1.0, 0.5), mode="nearest")
        time = scipy.integrate.cumulative_trapezoid(2.3 / z[:, 1], dx=self.dt, initial=0)
        return np.hstack(
            [(self.synthetic - self.observed).flat, 0.1 * rough.flat[::2], time, envelope]
        )


def problem():
    return Inversion((9, 2)), 1.5 + 0.2 * np.random.default_rng(1).standard_normal(18)
