"""Regressions, trees and the two engines that learners are built on."""
