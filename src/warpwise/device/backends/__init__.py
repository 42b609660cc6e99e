"""One module or package for each way of reaching a device. Each meets `protocol`."""
