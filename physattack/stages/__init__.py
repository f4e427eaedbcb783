"""One file or folder for each link of the chain, and the contract that they share."""
