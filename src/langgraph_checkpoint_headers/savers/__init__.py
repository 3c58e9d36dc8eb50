"""The savers that users open. They are thin: each method hands over to a lower folder."""
