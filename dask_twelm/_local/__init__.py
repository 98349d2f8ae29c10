"""The local models: boosted trees and cells beside the global planes. Start at `fit`."""
