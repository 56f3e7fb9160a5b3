//! Types that Weir shares with its eBPF programs.

#![no_std]
