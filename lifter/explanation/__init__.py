"""The parts of `explain`: counting, finding what to lift, and showing the result."""
